/* What torch's allocator has said of each device, added up over the job's processes. */
#pragma once

#include "gpus.h"
#include "profile/schema.h"
#include "profile/stacks.h"

struct gpu_device {
    int64_t reports;
    int64_t allocated_bytes, reserved_bytes;
    int64_t peak_allocated_bytes, peak_reserved_bytes;
    int64_t before_bytes;           /* allocated before each process's first report */
    int64_t pre_attach_freed_bytes; /* of those */
};

/* The latest out-of-memory error. Its figures are those of the process that met it. */
struct gpu_failure {
    int64_t count; /* the rest means nothing if there has been none */
    int64_t time_us, pid, device;
    int64_t requested_bytes, allocated_bytes, reserved_bytes;
    const struct frame *frame; /* that is blamed for the request */
};

struct gpu_stats {
    struct gpu_device devices[GPUS_MAX];
    struct gpu_failure failure;
    const char *no_data_reason; /* a sentence on why torch reports nothing, or not all; else empty */
};

extern const struct schema_field gpu_device_schema[], gpu_failure_schema[], gpu_stats_schema[];

void gpu_stats_merge(struct gpu_stats *whole, const struct gpu_stats *part, GStringChunk *texts);

/* Leaves what came after an earlier snapshot of the same run. The peaks stay those of the whole run. */
void gpu_stats_rebase(struct gpu_stats *stats, const struct gpu_stats *base);

/* Of all devices. */
struct gpu_device gpu_stats_sum(const struct gpu_stats *stats);
