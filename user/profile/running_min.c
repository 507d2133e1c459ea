#include "profile/running_min.h"

#include <assert.h>
#include <math.h>
#include <stdbool.h>

/*
 * The points of the last half second count as one, with their lowest value. Otherwise a temporary that
 * happens to be live at the end would look like a rise.
 */
#define RECENT_MS 500
/* A rise is divided into this many equal parts, and is described by the time at which each part came. */
#define LEVELS 16
#define REGRESSION_POINTS 128

/* The large falls of a series, such as those of a buffer that is filled and emptied again and again. */
struct falls {
    double deepest_bytes;
    unsigned count;
    guint last;                  /* the index of the point after the last fall */
    double longest_wait_seconds; /* between two falls */
};

static struct falls find_falls(const struct running_min *lows)
{
    struct falls falls = {0};
    double peak = lows->bytes[0];
    for (guint i = 0; i < lows->count; i++) {
        peak = fmax(peak, lows->bytes[i]);
        falls.deepest_bytes = fmax(falls.deepest_bytes, peak - lows->bytes[i]);
    }
    peak = lows->bytes[0];
    for (guint i = 0; i < lows->count && falls.deepest_bytes; i++) {
        peak = fmax(peak, lows->bytes[i]);
        if (peak - lows->bytes[i] <= falls.deepest_bytes / 2)
            continue;
        if (falls.count++)
            falls.longest_wait_seconds =
                fmax(falls.longest_wait_seconds, lows->seconds[i] - lows->seconds[falls.last]);
        falls.last = i;
        peak = lows->bytes[i];
    }
    return falls;
}

/*
 * Ignores what was gained since the last large fall, because it may be freed again like the gains before it.
 * A gain of more than twice the deepest fall is kept. If the next fall is not yet overdue, the curve also
 * ends at the last fall.
 */
static void leave_out_last_cycle(struct running_min *minimum, struct falls falls)
{
    double trough = minimum->bytes[falls.last], trough_seconds = minimum->seconds[falls.last];
    if (!falls.count || minimum->bytes[minimum->count - 1] - trough > 2 * falls.deepest_bytes)
        return;
    for (guint i = falls.last; i < minimum->count; i++)
        minimum->bytes[i] = trough;
    if (minimum->end - trough_seconds <= 1.5 * falls.longest_wait_seconds)
        minimum->end = trough_seconds;
}

void running_min_measure(struct running_min *minimum, const GArray *series)
{
    assert(series->len > 0 && series->len <= SERIES_POINTS_MAX);
    const struct point *first = series_point(series, 0), *last = series_last(series);
    *minimum =
        (struct running_min){.seconds[0] = (double)first->end_ms / 1000, .bytes[0] = (double)first->low};
    for (const struct point *point = first + 1; point <= last; point++) {
        if (point[-1].end_ms <= last->end_ms - RECENT_MS || !minimum->count) {
            minimum->seconds[minimum->count] = (double)point[-1].end_ms / 1000;
            minimum->bytes[minimum->count++] = (double)point->low;
        } else {
            minimum->bytes[minimum->count - 1] = fmin(minimum->bytes[minimum->count - 1], (double)point->low);
        }
    }
    minimum->count = MAX(minimum->count, 1);
    minimum->start = minimum->seconds[0];
    minimum->end = minimum->seconds[minimum->count - 1];
    struct falls falls = find_falls(minimum);
    for (guint i = minimum->count - 1; i > 0; i--)
        minimum->bytes[i - 1] = fmin(minimum->bytes[i - 1], minimum->bytes[i]);
    leave_out_last_cycle(minimum, falls);
    minimum->deepest_fall_bytes = falls.deepest_bytes;
    minimum->falls = falls.count;
}

/* Interpolates `to` at the first position where `from` reaches `value`. `from` must never fall. */
static double interpolate(const double *from, const double *to, guint count, double value)
{
    guint i = 0;
    while (i < count - 1 && from[i] < value)
        i++;
    if (!i || from[i] <= value)
        return to[i];
    return to[i - 1] + (to[i] - to[i - 1]) * (value - from[i - 1]) / (from[i] - from[i - 1]);
}

double running_min_at(const struct running_min *minimum, double seconds)
{
    return interpolate(minimum->seconds, minimum->bytes, minimum->count, seconds);
}

double running_min_reached(const struct running_min *minimum, double bytes)
{
    return interpolate(minimum->bytes, minimum->seconds, minimum->count, bytes);
}

/* Returns the least-squares slope, in bytes a second, from `from_seconds` to the end. */
static double slope(const struct running_min *minimum, double from_seconds)
{
    double middle = (from_seconds + minimum->end) / 2, products = 0, squares = 0;
    for (int i = 0; i < REGRESSION_POINTS; i++) {
        double offset = ((i + 0.5) / REGRESSION_POINTS - 0.5) * (minimum->end - from_seconds);
        products += offset * running_min_at(minimum, middle + offset);
        squares += offset * offset;
    }
    return products / squares;
}

struct rise running_min_rise(const struct running_min *minimum, double from_seconds)
{
    double bottom = running_min_at(minimum, from_seconds);
    struct rise rise = {.seconds = minimum->end - from_seconds,
                        .bytes = running_min_at(minimum, minimum->end) - bottom};
    if (rise.seconds <= 0 || rise.bytes <= 0)
        return (struct rise){.seconds = rise.seconds, .quiet_seconds = rise.seconds};
    rise.first_half_bytes = running_min_at(minimum, from_seconds + rise.seconds / 2) - bottom;
    rise.second_half_bytes = rise.bytes - rise.first_half_bytes;

    double times[LEVELS] = {0};
    rise.fastest_half_seconds = rise.seconds;
    for (int level = 0, since = 0; level < LEVELS; level++) {
        times[level] = running_min_reached(minimum, bottom + rise.bytes * (level + 0.5) / LEVELS);
        rise.longest_gap_seconds = fmax(rise.longest_gap_seconds, times[level] - times[MAX(level - 1, 0)]);
        if (level >= LEVELS / 2 - 1)
            rise.fastest_half_seconds =
                fmin(rise.fastest_half_seconds, times[level] - times[level - LEVELS / 2 + 1]);
        while (since < level && times[level] - times[since] > rise.seconds / (2 * LEVELS))
            since++;
        if (times[level] >= from_seconds + rise.seconds / 2)
            rise.step_bytes = fmax(rise.step_bytes, rise.bytes * (level - since) / LEVELS);
    }
    bool is_stepped = rise.step_bytes >= rise.bytes / 8;
    rise.bytes_per_second = is_stepped ? slope(minimum, from_seconds) : rise.bytes / rise.seconds;
    rise.lead_seconds = times[0] - from_seconds;
    rise.quiet_seconds = minimum->end - times[LEVELS - 1];
    return rise;
}
