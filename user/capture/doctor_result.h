/* What `pyheapbpf doctor` finds. */
#pragma once

#include "base/error.h"

enum outcome {
    OUTCOME_OK,
    OUTCOME_NOTE, /* attaching works, with a shortcoming */
    OUTCOME_FAILED,
};

struct check {
    const char *topic;
    enum outcome outcome;
    char *text;                /* as in an error's message, the first semicolon starts the fix */
    char *docker, *kubernetes; /* the fix in their terms; NULL if there is none */
};

/* An array of struct check. */
GArray *doctor_result_new(void);

/* The result is good until the next is added. */
struct check *doctor_result_add(GArray *checks, const char *topic, enum outcome outcome, const char *format,
                                ...) G_GNUC_PRINTF(4, 5);

void check_set_container_fix(struct check *check, const char *docker, const char *kubernetes);
