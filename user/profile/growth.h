/*
 * Decides whether a timeline has been rising, steadily or in steps, and is still rising.
 * docs/reference/verdicts.md describes the rules. The functions are pure, so any thread may call them.
 */
#pragma once

#include <stdbool.h>

#include "profile/running_min.h"

/* A timeline that is shorter than this many seconds is neither growing nor levelled. */
#define CLASSIFIED_SECONDS_MIN 4

/* A timeline, and what is needed to tell its rise from noise. The series is borrowed. */
struct evidence {
    const GArray *series;
    struct running_min minimum;
    double notable_bytes;     /* see notable_bytes() */
    double variance_per_byte; /* about the weight of one sample, in bytes; 0 if the series is exact */
    double turnover_seconds;  /* the lifetime of the blocks if they are freed oldest first; otherwise 0 */
    int64_t exact_until_ms;   /* the series misses short-lived blocks from this time on */
};

/* Returns the standard error, in bytes, of a gain of `bytes` since the time `from_seconds`. */
double error_of_gain(const struct evidence *evidence, double from_seconds, double bytes);

/*
 * The memory from before the attach that the job has freed. A cache that was full at the attach looks like a
 * leak: its new entries are seen, but the frees of its old entries show only in this total for the whole job.
 */
struct older_memory {
    const GArray *freed;      /* the series of that total */
    const GArray *levelled;   /* the sum of the lines that are known to be caches, which explain some of it */
    double variance_per_byte; /* of `freed` */
};

struct growth {
    double bytes_per_second, error_bytes_per_second; /* 0 if the timeline is not growing */
    bool may_be_replacement; /* the older memory that was freed could explain the rise */
};

/*
 * Returns the growth in the longest final part of the timeline that shows any, preferring a part whose rise
 * the freed older memory cannot explain. If `older` is NULL, may_be_replacement is never set.
 */
struct growth find_growth(const struct evidence *evidence, const struct older_memory *older);
