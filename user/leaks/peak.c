#include "leaks/peak.h"

#include <math.h>

/* The kinds need not have had their highs at one moment, so only the largest counts. */
static double highest_live_bytes(const struct snapshot *snapshot, int64_t from_ms, int64_t to_ms)
{
    double sum = 0, spike = 0;
    for (enum kind kind = 0; kind < KINDS; kind++) {
        struct point point = series_over(snapshot->gauges[kind], from_ms, to_ms);
        sum += (double)point.mean;
        spike = fmax(spike, (double)(point.high - point.mean));
    }
    return sum + spike;
}

double job_peak_bytes(const struct snapshot *snapshot)
{
    const struct growth_breakdown *breakdown = &snapshot->breakdown;
    const GArray *total = snapshot->gauges[GAUGE_TOTAL];
    /* The last page poll can be older than a free, so its counts are limited to what is possible now. */
    double untouched =
        fmin(fmax((double)breakdown->non_resident, 0), (double)snapshot->totals.bytes[VIEW_LIVE]);
    double older_freed =
        fmin(fmax((double)breakdown->pre_attach_freed, 0), (double)snapshot->run.baseline_bytes);
    double gain = fmax((double)breakdown->total_growth,
                       (double)snapshot->totals.bytes[VIEW_PEAK] - older_freed - untouched);
    for (guint i = 1; i < total->len; i++) {
        const struct point *point = series_point(total, i);
        double freed =
            (double)series_over(snapshot->gauges[GAUGE_PRE_ATTACH_FREED], point[-1].end_ms, point->end_ms)
                .high;
        gain = fmax(gain,
                    fmax((double)point->high,
                         highest_live_bytes(snapshot, point[-1].end_ms, point->end_ms) - freed - untouched));
    }
    return (double)snapshot->run.baseline_bytes + fmax(gain, 0);
}
