/*
 * Makes the time ranges of an HTML report from a recording's earlier snapshots. Each range is what `report
 * --base` gives for the snapshots at its two ends. Only the main thread calls this module.
 */
#pragma once

#include "report/report.h"

/* One of the runs in a report. */
struct reported_run {
    struct snapshot *last; /* with `base` subtracted from it */
    struct snapshot *base; /* from --base or --warm-up, or NULL */
    GArray *history;       /* from history_of(); NULL if it is not needed */
    GBytes *original;      /* a recording of `last` from before the subtraction; NULL without `history` */
};

/*
 * Returns ranges that the caller frees, or NULL if some run has no earlier snapshots. `runs` is an array of
 * struct reported_run. It and `stacks` must outlive the result.
 */
struct report_ranges *time_ranges_new(const GArray *runs, struct stack_table *stacks);

/* Accepts NULL. */
void time_ranges_free(struct report_ranges *ranges);
