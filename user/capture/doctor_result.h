/* The list of results that `pyheapbpf doctor` prints. A list is for one thread at a time. */
#pragma once

#include "base/error.h"

enum outcome {
    OUTCOME_OK,
    OUTCOME_NOTE,   /* attaching would work, with a limitation */
    OUTCOME_FAILED, /* attaching would fail */
};

/* The result of one check. */
struct check {
    const char *topic; /* a static string, such as "kernel" */
    enum outcome outcome;
    char *text; /* what was found; unless the check passed, the fix follows the first semicolon */
    char *docker, *kubernetes; /* the fix as Docker options and as pod settings; NULL if there is none */
};

/* Returns an empty array of struct check. The caller owns the array, which frees the checks' strings. */
GArray *doctor_result_new(void);

/* Appends a check with the formatted text. The pointer that it returns is valid until the next is added. */
struct check *doctor_result_add(GArray *checks, const char *topic, enum outcome outcome, const char *format,
                                ...) G_GNUC_PRINTF(4, 5);

/* Copies the fixes for containers into a check that has none yet. */
void check_set_container_fix(struct check *check, const char *docker, const char *kubernetes);
