#include "profile/gpu_stats.h"

static void add_device(struct gpu_device *sum, const struct gpu_device *more)
{
    sum->reports += more->reports;
    sum->allocated_bytes += more->allocated_bytes;
    sum->reserved_bytes += more->reserved_bytes;
    sum->peak_allocated_bytes += more->peak_allocated_bytes;
    sum->peak_reserved_bytes += more->peak_reserved_bytes;
    sum->before_bytes += more->before_bytes;
    sum->pre_attach_freed_bytes += more->pre_attach_freed_bytes;
}

/* When one rank runs out, the others often follow, so the first is the one to keep. */
void gpu_stats_merge(struct gpu_stats *whole, const struct gpu_stats *part)
{
    for (int device = 0; device < GPUS_MAX; device++)
        add_device(&whole->devices[device], &part->devices[device]);
    int64_t count = whole->failure.count + part->failure.count;
    if (part->failure.count && (!whole->failure.count || part->failure.time_us < whole->failure.time_us))
        whole->failure = part->failure;
    whole->failure.count = count;
}

void gpu_stats_rebase(struct gpu_stats *stats, const struct gpu_stats *base)
{
    for (int index = 0; index < GPUS_MAX; index++) {
        struct gpu_device *device = &stats->devices[index];
        const struct gpu_device *earlier = &base->devices[index];
        device->before_bytes += earlier->allocated_bytes - earlier->before_bytes;
        device->pre_attach_freed_bytes -= earlier->pre_attach_freed_bytes;
    }
    stats->failure.count = MAX(stats->failure.count - base->failure.count, 0);
}

struct gpu_device gpu_stats_sum(const struct gpu_stats *stats)
{
    struct gpu_device sum = {0};
    for (int device = 0; device < GPUS_MAX; device++)
        add_device(&sum, &stats->devices[device]);
    return sum;
}
