#include "profile/gpu_stats.h"

/* gpu_stats_rebase() has its own rule for before_bytes. */
const struct schema_field gpu_device_schema[] = {
    FIELD(gpu_device, reports, "reports", SAME_KEY, MERGE_SUM),
    FIELD(gpu_device, allocated_bytes, "allocated_bytes", SAME_KEY, MERGE_SUM),
    FIELD(gpu_device, reserved_bytes, "reserved_bytes", SAME_KEY, MERGE_SUM),
    FIELD(gpu_device, peak_allocated_bytes, "peak_allocated_bytes", SAME_KEY, MERGE_SUM),
    FIELD(gpu_device, peak_reserved_bytes, "peak_reserved_bytes", SAME_KEY, MERGE_SUM),
    FIELD(gpu_device, before_bytes, "held_before_bytes", SAME_KEY, MERGE_SUM),
    FIELD(gpu_device, pre_attach_freed_bytes, "older_freed_bytes", SAME_KEY, MERGE_SUM, BASE_SUBTRACT),
    {0},
};

/* A merge keeps the earliest failure whole, and then applies these rules to it and the other. */
const struct schema_field gpu_failure_schema[] = {
    FIELD(gpu_failure, count, "count", SAME_KEY, MERGE_SUM, BASE_SUBTRACT_TO_ZERO),
    FIELD(gpu_failure, time_us, "time_us", NULL),
    FIELD(gpu_failure, pid, "pid", SAME_KEY),
    FIELD(gpu_failure, device, "device", SAME_KEY),
    FIELD(gpu_failure, requested_bytes, "requested_bytes", SAME_KEY),
    FIELD(gpu_failure, allocated_bytes, "allocated_bytes", SAME_KEY),
    FIELD(gpu_failure, reserved_bytes, "reserved_bytes", SAME_KEY),
    {0},
};

/* A merge keeps the last reason that is not empty. */
const struct schema_field gpu_stats_schema[] = {
    FIELD(gpu_stats, no_data_reason, "silence", SAME_KEY, .json_flags = JSON_NULL_IF_UNSET),
    {0},
};

/* When one rank runs out of memory, the others often follow, so the earliest failure is the one to keep. */
static void merge_failure(struct gpu_failure *whole, const struct gpu_failure *part, GStringChunk *texts)
{
    struct gpu_failure other = *part;
    if (part->count && (!whole->count || part->time_us < whole->time_us)) {
        other = *whole;
        *whole = *part;
        schema_keep_texts(gpu_failure_schema, whole, texts);
    }
    schema_merge(gpu_failure_schema, whole, &other, false, texts);
}

void gpu_stats_merge(struct gpu_stats *whole, const struct gpu_stats *part, GStringChunk *texts)
{
    for (int device = 0; device < GPUS_MAX; device++)
        schema_merge(gpu_device_schema, &whole->devices[device], &part->devices[device], false, texts);
    merge_failure(&whole->failure, &part->failure, texts);
    schema_merge(gpu_stats_schema, whole, part, false, texts);
    if (*part->no_data_reason)
        whole->no_data_reason = g_string_chunk_insert_const(texts, part->no_data_reason);
}

void gpu_stats_rebase(struct gpu_stats *stats, const struct gpu_stats *base)
{
    for (int index = 0; index < GPUS_MAX; index++) {
        struct gpu_device *device = &stats->devices[index];
        const struct gpu_device *earlier = &base->devices[index];
        device->before_bytes += earlier->allocated_bytes - earlier->before_bytes;
        schema_subtract(gpu_device_schema, device, earlier);
    }
    schema_subtract(gpu_failure_schema, &stats->failure, &base->failure);
    schema_subtract(gpu_stats_schema, stats, base);
}

struct gpu_device gpu_stats_sum(const struct gpu_stats *stats)
{
    struct gpu_device sum = {0};
    for (int device = 0; device < GPUS_MAX; device++)
        schema_merge(gpu_device_schema, &sum, &stats->devices[device], false, NULL);
    return sum;
}
