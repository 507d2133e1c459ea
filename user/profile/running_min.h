/* The floor of a series: at each time, what was held then and has been held ever since. It never falls. */
#pragma once

#include "profile/series.h"

struct running_min {
    guint count;
    double seconds[SERIES_POINTS_MAX], bytes[SERIES_POINTS_MAX];
    double start, end;         /* the stretch in which it says anything about growth */
    double deepest_fall_bytes; /* of the series, for longer than a moment */
    unsigned falls;            /* of over half that */
};

void running_min_measure(struct running_min *minimum, const GArray *series);

double running_min_at(const struct running_min *minimum, double seconds);

/* When it first came to this many bytes. */
double running_min_reached(const struct running_min *minimum, double bytes);

/* How the floor rose from some time to its end. */
struct rise {
    double seconds, bytes;
    double bytes_per_second;         /* of steps, by least squares: the ends can fall anywhere in one */
    double first_half, second_half;  /* bytes */
    double step_bytes;               /* the most that came at once in the second half; 0 if it is smooth */
    double lead, longest_gap, quiet; /* the seconds without a rise: at the start, within, and at the end */
    double briefest_half;            /* the seconds in which half of it came */
};

struct rise running_min_rise(const struct running_min *minimum, double from_seconds);
