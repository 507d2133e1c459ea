/*
 * The running minimum of a series, taken backwards from its end: for each time, the bytes that were held then
 * and have been held ever since. It never falls, and temporaries do not show in it, so growth is measured on
 * it. Times are in seconds on the series's clock. Any thread may call these functions.
 */
#pragma once

#include "profile/series.h"

/* A piecewise linear curve through `count` points. */
struct running_min {
    guint count;
    double seconds[SERIES_POINTS_MAX], bytes[SERIES_POINTS_MAX];
    double start, end;         /* the period in which the curve says anything about growth */
    double deepest_fall_bytes; /* the deepest fall of the series's lows */
    unsigned falls;            /* the number of falls that were over half as deep as that */
};

/* Fills in `minimum` from a series. */
void running_min_measure(struct running_min *minimum, const GArray *series);

/* Returns the bytes at a time. Outside the curve, it returns those of the nearer end. */
double running_min_at(const struct running_min *minimum, double seconds);

/* Returns the time at which the curve first reached `bytes`, or its last time if it never did. */
double running_min_reached(const struct running_min *minimum, double bytes);

/* How the running minimum rose between some time and its end. */
struct rise {
    double seconds, bytes; /* the length of that window, and the gain in it */
    /*
     * For a rise in steps this is a least-squares slope, because the window can end anywhere within a step.
     */
    double bytes_per_second;
    double first_half_bytes, second_half_bytes; /* the gain in each half of the window */
    double step_bytes; /* the most that came at once in the second half; 0 if the rise is smooth */
    /* The times without a rise: at the start of the window, the longest within it, and at its end. */
    double lead_seconds, longest_gap_seconds, quiet_seconds;
    double fastest_half_seconds; /* the shortest time in which half of the gain came */
};

/* Describes the rise from `from_seconds` to the end of the curve. */
struct rise running_min_rise(const struct running_min *minimum, double from_seconds);
