/*
 * Decides whether a size that was measured at a few moments keeps rising. Unlike the timelines of lines (see
 * growth.h), these sizes have no sampling error. docs/reference/leaks.md describes the rules. The functions
 * are pure, so any thread may call them.
 */
#pragma once

#include <stdbool.h>

#include "profile/series.h"

/* Fewer measurements than this, or a shorter time, show no trend. */
#define TREND_POINTS_MIN 4
#define TREND_SECONDS_MIN 3

/* Returns whether this many measurements, over this time, are enough to show a trend. */
static inline bool trend_can_show(guint points, int64_t span_ms)
{
    return points >= TREND_POINTS_MIN && span_ms >= 1000LL * TREND_SECONDS_MIN;
}

/*
 * Returns how much the means of the series rise in a second, if they have risen steadily or in steps and are
 * still rising. Otherwise returns 0. Each point is one measurement.
 */
double trend_per_second(const GArray *series);

/* Returns whether the series has recently risen to a new height, steadily or not, and has no deep fall. */
bool trend_is_at_new_height(const GArray *series);
