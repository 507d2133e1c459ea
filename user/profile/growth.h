/* Whether a timeline has been rising, steadily or in steps, and still is. */
#pragma once

#include <stdbool.h>

#include "profile/running_min.h"

#define CLASSIFIED_SECONDS_MIN 4

struct evidence {
    const GArray *series;
    struct running_min minimum;
    double notable_bytes;
    double variance_per_byte; /* about the weight of one sample; 0 if it is exact */
    double turnover_seconds;  /* 0 unless its blocks are replaced in turn */
};

/* The standard error of what it has gained since this time. */
double error_of_gain(const struct evidence *evidence, double from_seconds, double bytes);

/* A full cache's new entries are seen and the frees of its old ones are not, except in the job's sum. */
struct older_memory {
    const GArray *freed;
    const GArray *levelled; /* the lines that are known to be caches, which account for some of that */
    double variance_per_byte;
};

struct growth {
    double bytes_per_second, error_bytes_per_second; /* 0 if there is none */
    bool may_be_replacement;
};

/* `older` may be NULL. */
struct growth find_growth(const struct evidence *evidence, const struct older_memory *older);
