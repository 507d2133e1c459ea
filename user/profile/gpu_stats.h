/*
 * The totals that PyTorch's GPU allocator reports for each device, added up over the job's processes. Any
 * thread may call these functions, one thread at a time for each struct.
 */
#pragma once

#include "gpus.h"
#include "profile/schema.h"
#include "profile/stacks.h"

struct gpu_device {
    int64_t reports; /* how many times the allocator has reported; 0 for a device that is not in use */
    int64_t allocated_bytes, reserved_bytes;
    int64_t peak_allocated_bytes, peak_reserved_bytes;
    int64_t before_bytes;           /* allocated before each process's first report */
    int64_t pre_attach_freed_bytes; /* the part of before_bytes that has been freed since */
};

/* The latest GPU out-of-memory error. The sizes are those of the process that had the error. */
struct gpu_failure {
    int64_t count;   /* of all such errors; if it is 0, the other members mean nothing */
    int64_t time_us; /* since the epoch */
    int64_t pid, device;
    int64_t requested_bytes, allocated_bytes, reserved_bytes;
    const struct frame *frame; /* the line that is blamed for the request */
};

struct gpu_stats {
    struct gpu_device devices[GPUS_MAX];
    struct gpu_failure failure;
    const char *no_data_reason; /* a sentence that says why data is missing; "" if none is */
};

extern const struct schema_field gpu_device_schema[], gpu_failure_schema[], gpu_stats_schema[];

/* Adds the statistics of another run to `whole`. Texts are copied into `texts`. */
void gpu_stats_merge(struct gpu_stats *whole, const struct gpu_stats *part, GStringChunk *texts);

/*
 * Makes `stats` relative to `base`, which is from earlier in the same run. Peaks stay those of the whole run.
 */
void gpu_stats_rebase(struct gpu_stats *stats, const struct gpu_stats *base);

/* Returns the sum over all devices. */
struct gpu_device gpu_stats_sum(const struct gpu_stats *stats);
