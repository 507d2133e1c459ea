#include "ledger/heap_level.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include <glib.h>

#define WINDOW_SECONDS 20.0
#define READINGS_MIN 5
#define LOW_QUANTILE 0.25
/* A normal distribution has this many standard deviations between its first and last deciles. */
#define DEVIATIONS_BETWEEN_DECILES 2.56
/* A line that is fitted to N readings is off by about this many deviations / √N at its end. */
#define END_ERROR_FACTOR 2.5
#define THRESHOLD_BYTES_MIN (512 << 10)
#define THRESHOLD_ERRORS 4

static int smaller_first(const void *left, const void *right)
{
    double a = *(const double *)left, b = *(const double *)right;
    return (a > b) - (a < b);
}

static double quantile(const double *sorted, unsigned count, double share)
{
    return sorted[lround(share * (count - 1))];
}

/* This is the Theil-Sen estimator, without the pairs of readings that are close together. */
static double median_slope(const struct heap_level *level)
{
    double slopes[HEAP_READINGS_MAX * HEAP_READINGS_MAX / 2];
    unsigned count = 0;
    const struct heap_reading *all = level->readings;
    for (unsigned i = 0; i < level->count; i++) {
        for (unsigned j = i + 1 + level->count / 3; j < level->count; j++)
            slopes[count++] = (all[j].bytes - all[i].bytes) / (all[j].seconds - all[i].seconds);
    }
    qsort(slopes, count, sizeof(slopes[0]), smaller_first);
    return count ? quantile(slopes, count, 0.5) : 0;
}

/* After a sudden rise or fall the line overshoots, so the level is kept among the latest readings. */
static double clamp_to_recent(const struct heap_level *level, double bytes)
{
    double lowest = INFINITY, highest = -INFINITY;
    for (unsigned i = level->count - MIN(MAX(level->count / 2, 3), level->count); i < level->count; i++) {
        lowest = fmin(lowest, level->readings[i].bytes);
        highest = fmax(highest, level->readings[i].bytes);
    }
    return CLAMP(bytes, lowest, highest);
}

void heap_level_add(struct heap_level *level, struct heap_reading reading)
{
    struct heap_reading *all = level->readings;
    if (level->count && reading.seconds - all[level->count - 1].seconds < WINDOW_SECONDS / HEAP_READINGS_MAX)
        return;
    while (level->count == HEAP_READINGS_MAX ||
           (level->count >= READINGS_MIN && reading.seconds - all[0].seconds > WINDOW_SECONDS))
        memmove(all, all + 1, --level->count * sizeof(*all));
    all[level->count++] = reading;

    double slope = median_slope(level), at_end[HEAP_READINGS_MAX];
    unsigned count = level->count;
    for (unsigned i = 0; i < count; i++)
        at_end[i] = all[i].bytes + slope * (reading.seconds - all[i].seconds);
    qsort(at_end, count, sizeof(at_end[0]), smaller_first);
    double spread = quantile(at_end, count, 0.9) - quantile(at_end, count, 0.1);
    level->bytes = clamp_to_recent(level, quantile(at_end, count, LOW_QUANTILE));
    level->error_bytes = END_ERROR_FACTOR * spread / DEVIATIONS_BETWEEN_DECILES / sqrt(count);
    level->bytes_per_second = slope;
    level->rise_bytes = slope * (reading.seconds - all[0].seconds);
}

double heap_level_threshold(const struct heap_level *level)
{
    return THRESHOLD_BYTES_MIN + THRESHOLD_ERRORS * level->error_bytes;
}
