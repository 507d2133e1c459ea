/*
 * Turns the recordings of a command line into one snapshot: it reads them, applies --base or --warm-up, and
 * merges them. Only the main thread calls this module.
 */
#pragma once

#include "cli/options.h"

struct recorded_runs {
    const struct snapshot *snapshot;
    struct report_ranges *ranges; /* NULL unless the format is HTML and there are earlier snapshots */
    struct stack_table *stacks;
    GArray *runs;            /* of struct reported_run */
    struct snapshot *merged; /* NULL for one run */
};

/*
 * Returns runs that the caller frees, or NULL with `error` set. Without --view, it sets the view in `options`
 * to one that the recordings have.
 */
struct recorded_runs *recorded_runs_load(struct options *options, GError **error);

/* Accepts NULL. */
void recorded_runs_free(struct recorded_runs *all);
DEFINE_SCOPED(recorded_runs)
