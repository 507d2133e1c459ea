/*
 * A series is a number of bytes over time, stored as a GArray of struct point. It has from 1 to
 * SERIES_POINTS_MAX points however long the run is, because old points are merged while recent ones stay
 * detailed. Merging keeps the lowest and highest values, so no spike is lost.
 *
 * The caller frees a returned series with g_array_unref(). Any thread may call these functions, one thread at
 * a time for each series.
 */
#pragma once

#include <stdint.h>

#include <glib.h>

#define SERIES_POINTS_MAX 256

/* A point covers the time since the point before it. The first point is an instant. */
struct point {
    int64_t end_ms;          /* since the attach */
    int64_t low, mean, high; /* bytes */
};

static inline struct point *series_point(const GArray *series, guint index)
{
    return &g_array_index(series, struct point, index);
}

static inline struct point *series_last(const GArray *series)
{
    return series_point(series, series->len - 1);
}

/* Returns how much higher the last point is than the first. */
static inline int64_t series_gain(const GArray *series)
{
    return series_last(series)->mean - series_point(series, 0)->mean;
}

/* Returns a new series with one point. */
GArray *series_new(int64_t start_ms, int64_t bytes);

/* Returns a new series of zeros that has the same times as `model`. */
GArray *series_blank(const GArray *model);

/* Appends a point, which must end after the last one. If the series is full, old points are merged first. */
void series_append(GArray *series, struct point point);

/* Appends a value that was measured at one moment, which is moved to just after the last point if need be. */
void series_append_value(GArray *series, int64_t ms, int64_t value);

/* Ends the series at the first point that is as high as its last one. */
void series_drop_plateau(GArray *series);

/* Returns a copy in which everything happens `shift_ms` later. */
GArray *series_shifted(const GArray *series, int64_t shift_ms);

/* Merges all the points that are old enough, without waiting for the series to fill up. */
void series_compact(GArray *series);

/*
 * Adds `bytes` to every point after `since_ms`, for memory that turns out to have been there since that time.
 */
void series_backdate(GArray *series, int64_t since_ms, int64_t bytes);

/* Adds an amount that grows evenly from 0 at `since_ms` to `bytes` at the last point. No value falls below 0.
 */
void series_add_ramp(GArray *series, int64_t since_ms, int64_t bytes);

/*
 * Returns one point that summarizes the period between two times. Outside the series, the nearest point is
 * used.
 */
struct point series_over(const GArray *series, int64_t from_ms, int64_t to_ms);

/* Returns a new series of the points that end by `to_ms`, and at least the first one. */
GArray *series_until(const GArray *series, int64_t to_ms);

/* Returns a new series of the part after `from_ms`, with its times counted from there. */
GArray *series_since(const GArray *series, int64_t from_ms);

/*
 * Adds `other` to `series` as if it had happened `shift_ms` later. The two need not have had their extremes
 * at the same moment, so the lows and highs become bounds.
 */
void series_add(GArray *series, const GArray *other, int64_t shift_ms);
