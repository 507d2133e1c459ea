#include "profile/trend.h"

#include <math.h>
#include <stdlib.h>

/* Growth that began late counts once it has lasted for this part of the run, or for this long. */
#define LATE_PARTS 4
#define LATE_SECONDS_MAX 300
#define RISES_MIN 3
#define POINTS_PER_SKIP 6
/* A rise that is this many times faster than the usual one is a single event, such as a resize. */
#define JUMP_FACTOR 8
/* The second half must gain this share of the first. A warm-up slows down more. */
#define SECOND_HALF_SHARE_MIN 0.4
/*
 * The gain must be this many times the deepest fall. A short series needs more, because a few random sizes
 * are sometimes almost in order.
 */
#define FALL_FACTOR 2
#define SHORT_FALL_FACTOR 4
#define SHORT_SERIES_POINTS 16
/* With few points, each must follow the line within this factor. */
#define FEW_POINTS 5
#define FEW_POINTS_FACTOR 3

/* A series as its running minimum: at each point, what has been held ever since. */
struct curve {
    guint count;
    double seconds[SERIES_POINTS_MAX], held[SERIES_POINTS_MAX];
    double deepest_fall;
};

static struct curve curve_of(const GArray *series)
{
    struct curve curve = {.count = series->len};
    guint skips_left = MAX(series->len / POINTS_PER_SKIP, 1);
    double lowest = INFINITY;
    for (guint i = series->len; i-- > 0;) {
        const struct point *point = series_point(series, i);
        double value = (double)point->mean;
        /* A scan can miss an object that is being replaced, so a few readings near 0 within a rise are
         * skipped.
         */
        if (i && i + 1 < series->len && skips_left && value < (double)point[-1].mean / 10 &&
            point[1].mean > point[-1].mean) {
            value = (double)(point[-1].mean + point[1].mean) / 2;
            skips_left--;
        }
        lowest = fmin(lowest, value);
        curve.seconds[i] = (double)point->end_ms / 1000;
        curve.held[i] = lowest;
        curve.deepest_fall = fmax(curve.deepest_fall, value - lowest);
    }
    return curve;
}

static double rate_into(const struct curve *curve, guint index)
{
    return (curve->held[index] - curve->held[index - 1]) /
           fmax(curve->seconds[index] - curve->seconds[index - 1], 0.001);
}

static int compare_reals(const void *left, const void *right)
{
    return (*(const double *)left > *(const double *)right) -
           (*(const double *)left < *(const double *)right);
}

/* Replaces each jump with a rise at the usual rate, so that it neither hides a trend nor inflates it. */
static void remove_jumps(struct curve *curve)
{
    double rates[SERIES_POINTS_MAX] = {0}, sorted[SERIES_POINTS_MAX];
    guint rises = 0;
    for (guint i = 1; i < curve->count; i++) {
        rates[i] = rate_into(curve, i);
        if (rates[i] > 0)
            sorted[rises++] = rates[i];
    }
    if (rises <= RISES_MIN)
        return;
    qsort(sorted, rises, sizeof(*sorted), compare_reals);
    double usual = sorted[rises / 2];
    for (guint i = 1; i < curve->count; i++)
        curve->held[i] = curve->held[i - 1] + (rates[i] > JUMP_FACTOR * usual ? usual : rates[i]) *
                                                  (curve->seconds[i] - curve->seconds[i - 1]);
}

static double held_at(const struct curve *curve, double seconds)
{
    guint i = 1;
    while (i + 1 < curve->count && curve->seconds[i] < seconds)
        i++;
    return curve->held[i - 1] + rate_into(curve, i) * (seconds - curve->seconds[i - 1]);
}

/* Returns whether the window has enough rises, began without delay, and is not overdue for the next rise. */
static bool is_spread_out(const struct curve *curve, guint from, double rate)
{
    guint last = curve->count - 1, rises = 0;
    double lead = 0, pause = 0, longest_pause = 0;
    for (guint i = from + 1; i <= last; i++) {
        double ratio = rate_into(curve, i) / rate;
        if (curve->count - from < FEW_POINTS &&
            (ratio > FEW_POINTS_FACTOR || ratio < 1.0 / FEW_POINTS_FACTOR))
            return false;
        if (ratio < 1.0 / JUMP_FACTOR) {
            pause += curve->seconds[i] - curve->seconds[i - 1];
            continue;
        }
        if (rises++)
            longest_pause = fmax(longest_pause, pause);
        else
            lead = pause;
        pause = 0;
    }
    double allowed = fmax(1.5 * longest_pause, (curve->seconds[last] - curve->seconds[from]) / 6);
    return rises >= RISES_MIN && lead <= allowed && pause <= allowed;
}

double trend_per_second(const GArray *series)
{
    if (series->len < TREND_POINTS_MIN)
        return 0;
    struct curve curve = curve_of(series);
    remove_jumps(&curve);
    guint last = curve.count - 1;
    double whole = curve.seconds[last] - curve.seconds[0];
    double shortest = CLAMP(whole / LATE_PARTS, TREND_SECONDS_MIN, LATE_SECONDS_MAX);
    double fall_factor = curve.count < SHORT_SERIES_POINTS ? SHORT_FALL_FACTOR : FALL_FACTOR;
    for (guint from = 0; curve.count - from >= TREND_POINTS_MIN; from++) {
        double seconds = curve.seconds[last] - curve.seconds[from],
               gain = curve.held[last] - curve.held[from];
        /* A list that is cleared now and then rises as steadily as a leak, but not far above its last peak.
         */
        if (seconds < shortest || gain <= fall_factor * curve.deepest_fall)
            break;
        double second_half = curve.held[last] - held_at(&curve, curve.seconds[from] + seconds / 2);
        if (second_half >= SECOND_HALF_SHARE_MIN * (gain - second_half) &&
            is_spread_out(&curve, from, gain / seconds))
            return gain / seconds;
    }
    return 0;
}

bool trend_is_at_new_height(const GArray *series)
{
    if (series->len < 2)
        return false;
    struct curve curve = curve_of(series);
    guint last = curve.count - 1;
    double gain = curve.held[last] - curve.held[0];
    double late_gain = curve.held[last] - held_at(&curve, (curve.seconds[0] + curve.seconds[last]) / 2);
    return gain > FALL_FACTOR * curve.deepest_fall && late_gain > gain / 4;
}
