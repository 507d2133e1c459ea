#include "report/gpu_wording.h"

#include <math.h>

#include "base/text.h"
#include "base/units.h"
#include "report/report.h"
#include "report/wording.h"

/* Formats the magnitude, without a sign. */
static struct short_text size_of(int64_t bytes)
{
    return as_size(fabs((double)bytes));
}

static struct short_text signed_size_of(int64_t bytes)
{
    return short_text("%c%s", bytes < 0 ? '-' : '+', size_of(bytes).text);
}

char *describe_gpus(const struct snapshot *gpu)
{
    const struct gpu_stats *stats = &gpu->gpu_stats;
    int count = 0;
    for (int index = 0; index < GPUS_MAX; index++)
        count += stats->devices[index].reports > 0;
    g_autoptr(GString) no_data_reason = g_string_new(NULL);
    append_printable(no_data_reason, stats->no_data_reason, "");
    if (!count)
        return g_strdup_printf("No GPU memory was seen. %s", no_data_reason->str);
    GString *text = g_string_new(NULL);
    g_string_printf(text, "On %s, torch's tensors %s %s in %s%s%s.",
                    count > 1 ? short_text("%d GPUs", count).text : "the GPU",
                    gpu->breakdown.total_growth < 0 ? "shrank" : "grew",
                    size_of(gpu->breakdown.total_growth).text, as_duration(gpu->watched_seconds).text,
                    gpu->is_difference ? " since " : "", gpu->is_difference ? name_base(gpu) : "");
    if (gpu->forecast.bytes_per_second)
        g_string_append_printf(text, " They %s growing by %s.", gpu->run.has_ended ? "were" : "are",
                               as_rate(gpu->forecast.bytes_per_second).text);
    if (*stats->no_data_reason)
        g_string_append_printf(text, " Some GPU memory is not tracked. %s", no_data_reason->str);
    return g_string_free(text, FALSE);
}

char *describe_device(const struct snapshot *gpu, int index)
{
    const struct gpu_device *device = &gpu->gpu_stats.devices[index];
    return g_strdup_printf("gpu %d: %s allocated of %s reserved; peak %s of %s.", index,
                           size_of(device->allocated_bytes).text, size_of(device->reserved_bytes).text,
                           size_of(device->peak_allocated_bytes).text,
                           size_of(device->peak_reserved_bytes).text);
}

char *describe_gpu_breakdown(const struct snapshot *gpu)
{
    const struct growth_breakdown *breakdown = &gpu->breakdown;
    int64_t unexplained = growth_breakdown_unexplained(breakdown);
    GString *text = g_string_new(NULL);
    g_string_printf(text, "Breakdown of %s: %s new and still held",
                    signed_size_of(breakdown->total_growth).text, signed_size_of(breakdown->held).text);
    if (breakdown->pre_attach_freed)
        g_string_append_printf(text, ", -%s freed from before the attach",
                               size_of(breakdown->pre_attach_freed).text);
    if (unexplained)
        g_string_append_printf(text, ", %s unexplained", signed_size_of(unexplained).text);
    g_string_append_printf(text, ". Tensors held %s at %s.", size_of(gpu->run.baseline_bytes).text,
                           gpu->is_difference ? name_base(gpu) : "the attach");
    return g_string_free(text, FALSE);
}

char *describe_failure(const struct snapshot *gpu)
{
    const struct gpu_failure *failure = &gpu->gpu_stats.failure;
    if (!failure->count)
        return NULL;
    GString *text = g_string_new(NULL);
    g_string_printf(text, "Out of memory on gpu %d, %s before this snapshot: ", (int)failure->device,
                    as_duration(fmax((double)(gpu->time_us - failure->time_us) / G_USEC_PER_SEC, 0)).text);
    append_frame(text, failure->frame);
    g_string_append_printf(text, " asked for %s, with %s allocated of %s reserved.",
                           size_of(failure->requested_bytes).text, size_of(failure->allocated_bytes).text,
                           size_of(failure->reserved_bytes).text);
    if (failure->count > 1)
        g_string_append_printf(text, " That has happened %s times.", as_count((double)failure->count).text);
    return g_string_free(text, FALSE);
}
