#include "profile/series.h"

#include <math.h>

/*
 * A merged point covers at most 1/48 of the whole series, and at most 1/4 of its own age. With these limits,
 * ten years take fewer than 256 points.
 */
#define PARTS_OF_WHOLE 48
#define PARTS_OF_AGE 4

GArray *series_new(int64_t start_ms, int64_t bytes)
{
    GArray *series = g_array_new(FALSE, FALSE, sizeof(struct point));
    return g_array_append_vals(series, &(struct point){start_ms, bytes, bytes, bytes}, 1);
}

GArray *series_blank(const GArray *model)
{
    GArray *series = g_array_copy((GArray *)model);
    for (guint i = 0; i < series->len; i++)
        *series_point(series, i) = (struct point){.end_ms = series_point(series, i)->end_ms};
    return series;
}

/* Joins two neighbouring points, of which the first starts at `start_ms`. The mean is weighted by time. */
static struct point join(int64_t start_ms, struct point first, struct point second)
{
    double share = (double)(second.end_ms - first.end_ms) / (double)(second.end_ms - start_ms);
    return (struct point){second.end_ms, MIN(first.low, second.low),
                          first.mean + llround(share * (double)(second.mean - first.mean)),
                          MAX(first.high, second.high)};
}

/* Merges neighbouring points up to `coarseness` times the limits above. The first point is never merged. */
static void merge(GArray *series, int64_t coarseness)
{
    int64_t now_ms = series_last(series)->end_ms;
    int64_t widest_ms = (now_ms - series_point(series, 0)->end_ms) / PARTS_OF_WHOLE;
    guint count = MIN(series->len, 2);
    for (guint i = count; i < series->len; i++) {
        struct point next = *series_point(series, i), *last = series_point(series, count - 1);
        int64_t start_ms = last[-1].end_ms;
        if (next.end_ms - start_ms <= MIN(widest_ms, (now_ms - next.end_ms) / PARTS_OF_AGE) * coarseness)
            *last = join(start_ms, *last, next);
        else
            *series_point(series, count++) = next;
    }
    g_array_set_size(series, count);
}

void series_compact(GArray *series)
{
    merge(series, 1);
}

void series_append(GArray *series, struct point point)
{
    for (int64_t coarseness = 1; series->len >= SERIES_POINTS_MAX; coarseness *= 2)
        merge(series, coarseness);
    g_array_append_val(series, point);
}

void series_append_value(GArray *series, int64_t ms, int64_t value)
{
    series_append(series, (struct point){MAX(ms, series_last(series)->end_ms + 1), value, value, value});
}

void series_drop_plateau(GArray *series)
{
    guint end = 0;
    while (series_point(series, end)->mean < series_last(series)->mean)
        end++;
    g_array_set_size(series, end + 1);
}

GArray *series_shifted(const GArray *series, int64_t shift_ms)
{
    GArray *copy = g_array_copy((GArray *)series);
    for (guint i = 0; i < copy->len; i++)
        series_point(copy, i)->end_ms += shift_ms;
    return copy;
}

void series_backdate(GArray *series, int64_t since_ms, int64_t bytes)
{
    for (struct point *point = series_last(series); point > series_point(series, 0); point--) {
        if (point->end_ms <= since_ms)
            break;
        point->low += point[-1].end_ms >= since_ms ? bytes : 0;
        point->mean += bytes;
        point->high += bytes;
    }
}

void series_add_ramp(GArray *series, int64_t since_ms, int64_t bytes)
{
    double per_ms = (double)bytes / (double)MAX(series_last(series)->end_ms - since_ms, 1);
    for (struct point *point = series_last(series);
         point > series_point(series, 0) && point->end_ms > since_ms; point--) {
        int64_t before = llround(per_ms * (double)MAX(point[-1].end_ms - since_ms, 0));
        int64_t after = llround(per_ms * (double)(point->end_ms - since_ms));
        point->low = MAX(point->low + MIN(before, after), 0);
        point->mean = MAX(point->mean + (before + after) / 2, 0);
        point->high = MAX(point->high + MAX(before, after), 0);
    }
}

struct point series_over(const GArray *series, int64_t from_ms, int64_t to_ms)
{
    const struct point *point = series_point(series, 0), *last = series_last(series);
    to_ms = MAX(to_ms, from_ms + 1);
    while (point < last && point->end_ms <= from_ms)
        point++;
    struct point whole = *point;
    while (point < last && point->end_ms < to_ms) {
        struct point next = *++point;
        next.end_ms = point == last ? to_ms : MIN(next.end_ms, to_ms);
        whole = join(from_ms, whole, next);
    }
    whole.end_ms = to_ms;
    return whole;
}

GArray *series_until(const GArray *series, int64_t to_ms)
{
    GArray *start = g_array_copy((GArray *)series);
    while (start->len > 1 && series_last(start)->end_ms > to_ms)
        g_array_set_size(start, start->len - 1);
    return start;
}

GArray *series_since(const GArray *series, int64_t from_ms)
{
    GArray *rest = series_new(MAX(series_point(series, 0)->end_ms - from_ms, 0),
                              series_over(series, from_ms - 1, from_ms).mean);
    for (guint i = 1; i < series->len; i++) {
        struct point point = *series_point(series, i);
        point.end_ms -= from_ms;
        if (point.end_ms > 0)
            g_array_append_val(rest, point);
    }
    return rest;
}

void series_add(GArray *series, const GArray *other, int64_t shift_ms)
{
    for (guint i = 0; i < series->len; i++) {
        struct point *point = series_point(series, i);
        int64_t from_ms = i ? point[-1].end_ms : point->end_ms - 1;
        struct point more = series_over(other, from_ms - shift_ms, point->end_ms - shift_ms);
        point->low += more.low;
        point->mean += more.mean;
        point->high += more.high;
    }
}
