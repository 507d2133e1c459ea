/* Applies --fail-on-leak and --fail-above to a result. Only the main thread calls this module. */
#pragma once

#include "profile/snapshot.h"

#define EXIT_CHECK_FAILED 3
#define EXIT_CHECK_UNDECIDED 4

struct limits {
    bool forbids_leaks;
    double leak_bytes_per_second; /* only a faster leak counts; 0 for any leak */
    double peak_bytes;            /* 0 for no limit */
};

static inline bool has_limits(const struct limits *limits)
{
    return limits->forbids_leaks || limits->peak_bytes;
}

/*
 * Returns the exit status, which is 0 if there are no limits, and prints the reason for it on stderr. With
 * `is_gpu_peak`, the limit on the peak applies to the snapshot's GPU memory.
 */
int check_limits(const struct limits *limits, const struct snapshot *snapshot, bool is_gpu_peak);
