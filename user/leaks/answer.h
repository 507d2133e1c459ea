/*
 * The answer to "does this job leak?": the leaks, or else how sure the run is that there are none. It is
 * calculated from a snapshot alone. Any thread may call these functions.
 */
#pragma once

#include "leaks/leaks.h"

/* Only the last is an all-clear. */
enum conclusion {
    CONCLUSION_LEAKS,
    CONCLUSION_TOO_SHORT,
    CONCLUSION_NO_SAMPLES,
    CONCLUSION_UNEXPLAINED, /* the job has grown, and no cause was found */
    CONCLUSION_SUSPECTED,   /* something has grown, but not clearly enough to be called a leak */
    CONCLUSION_INCOMPLETE,  /* nothing has grown, but tracking was turned off or events were lost */
    CONCLUSION_NO_LEAK,
    CONCLUSIONS
};

/* The frozen keys of the JSON report. */
extern const char *const conclusion_keys[CONCLUSIONS];

/* Its pointers borrow from the snapshot. */
struct answer {
    enum conclusion conclusion;
    GPtrArray *lines;     /* as snapshot_lines() returns them, with their roles */
    GArray *leaks;        /* of struct leak */
    GPtrArray *gpu_lines; /* the lines of the GPU snapshot; empty without one */
    GArray *gpu_leaks;    /* of struct leak, one for each of those that is growing */
    /* Accumulation points that are not leaks: those that will stop at a bound, and those that may be leaks.
     */
    GPtrArray *filling, *suspects;
    double unexplained_bytes_per_second; /* the job's growth beyond its leaks and caches, if that is most of
                                            it */
    /* The slowest leak that the run would have found anywhere, and in Python objects. Each is 0 if unknown.
     */
    double floor_bytes_per_second, object_floor_bytes_per_second;
};

/* Returns the answer, which the caller frees before the snapshot. */
struct answer *answer_new(const struct snapshot *snapshot);
void answer_free(struct answer *answer);
DEFINE_SCOPED(answer)

/* Returns the number of leaks, with those of GPU memory. answer_leak() numbers the host's leaks first. */
static inline guint answer_leak_count(const struct answer *answer)
{
    return answer->leaks->len + answer->gpu_leaks->len;
}

static inline const struct leak *answer_leak(const struct answer *answer, guint index)
{
    return index < answer->leaks->len ? leak_at(answer->leaks, index)
                                      : leak_at(answer->gpu_leaks, index - answer->leaks->len);
}

/* Returns the rate of the fastest leak that the run can have missed, or has only suspected. */
double fastest_possible_leak(const struct snapshot *snapshot, const struct answer *answer);

/*
 * Returns whether a doubt about the job is more than its ups and downs: its total has risen by more than free
 * heap and the copies of a parent explain, a limit is coming nearer, or a suspect is a container that has
 * gained items or is on a GPU.
 */
bool has_sign_of_leak(const struct snapshot *snapshot, const struct answer *answer);

/* Returns whether tracking was turned off, or blocks, processes or resources were left out. */
bool has_untracked_parts(const struct snapshot *snapshot);

/* Returns whether a line has grown, is part of no leak, and may still turn out to be one. */
bool line_is_suspect(const struct line *line);

/* Gives a forecast to a snapshot whose leaks are too slow to show in the job's total yet, and takes it from
 * one whose slight growth the scans have found to be no leak. */
void forecast_from_leaks(struct snapshot *snapshot);
