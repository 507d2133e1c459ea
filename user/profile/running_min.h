/* The floor of a series: at each time, what was held then and has been held ever since. It never falls. */
#pragma once

#include "profile/series.h"

struct floor {
    guint count;
    double seconds[SERIES_POINTS_MAX], bytes[SERIES_POINTS_MAX];
    double start, end;         /* the stretch in which it says anything about growth */
    double deepest_fall_bytes; /* of the series, for longer than a moment */
    unsigned falls;            /* of over half that */
};

void floor_measure(struct floor *floor, const GArray *series);

double floor_at(const struct floor *floor, double seconds);

/* When it first came to this many bytes. */
double floor_reached(const struct floor *floor, double bytes);

/* How the floor rose from some time to its end. */
struct rise {
    double seconds, bytes;
    double bytes_per_second;         /* of steps, by least squares: the ends can fall anywhere in one */
    double first_half, second_half;  /* bytes */
    double step_bytes;               /* the most that came at once in the second half; 0 if it is smooth */
    double lead, longest_gap, quiet; /* the seconds without a rise: at the start, within, and at the end */
    double briefest_half;            /* the seconds in which half of it came */
};

struct rise floor_rise(const struct floor *floor, double from_seconds);
