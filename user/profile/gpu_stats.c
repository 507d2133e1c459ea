#include "profile/gpu_stats.h"

static void add_device(struct gpu_device *sum, const struct gpu_device *more)
{
    sum->reports += more->reports;
    sum->allocated_bytes += more->allocated_bytes;
    sum->reserved_bytes += more->reserved_bytes;
    sum->peak_allocated_bytes += more->peak_allocated_bytes;
    sum->peak_reserved_bytes += more->peak_reserved_bytes;
    sum->before_bytes += more->before_bytes;
    sum->older_freed_bytes += more->older_freed_bytes;
}

/* When one rank runs out, the others often follow, so the first is the one to keep. */
void gpu_facts_merge(struct gpu_facts *whole, const struct gpu_facts *part)
{
    for (int device = 0; device < GPUS_MAX; device++)
        add_device(&whole->devices[device], &part->devices[device]);
    int64_t count = whole->failure.count + part->failure.count;
    if (part->failure.count && (!whole->failure.count || part->failure.time_us < whole->failure.time_us))
        whole->failure = part->failure;
    whole->failure.count = count;
}

void gpu_facts_rebase(struct gpu_facts *facts, const struct gpu_facts *base)
{
    for (int index = 0; index < GPUS_MAX; index++) {
        struct gpu_device *device = &facts->devices[index];
        const struct gpu_device *earlier = &base->devices[index];
        device->before_bytes += earlier->allocated_bytes - earlier->before_bytes;
        device->older_freed_bytes -= earlier->older_freed_bytes;
    }
    facts->failure.count = MAX(facts->failure.count - base->failure.count, 0);
}

struct gpu_device gpu_facts_sum(const struct gpu_facts *facts)
{
    struct gpu_device sum = {0};
    for (int device = 0; device < GPUS_MAX; device++)
        add_device(&sum, &facts->devices[device]);
    return sum;
}
