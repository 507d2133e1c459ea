/* Plain figures about the job, which other threads can copy. Their size is fixed however many processes run.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include <glib.h>

#include "events.h"

struct job_status {
    bool is_recording;    /* at least one interpreter has been probed */
    bool named_is_python; /* a running process that the user named is Python */
    bool is_over;         /* all named processes have ended */
    /* IMAGE_RUNNING, or if the results are frozen, the state of the process whose end froze them. */
    enum image_state ending;
    gint64 frozen_us;
    bool has_victims; /* an OOM-killed process has not been in a snapshot yet */
    uint64_t changes; /* how many times a process has started or changed its state */
};

#define GAPS_KEPT 1024

/* A gap is the time from the start of a child until its probes are in. */
struct job_stats {
    uint64_t at_attach, started, ended; /* counts of processes */
    uint64_t gap_count;
    float gaps[GAPS_KEPT], worst_gap; /* in seconds; `gaps` holds the latest ones */
    uint64_t largest_ended_bytes;     /* the most live memory that a process held when it ended */
    char largest_ended[128];          /* the name of that process */
};

void job_stats_add_gap(struct job_stats *stats, double seconds);

/* Returns the median of the latest gaps in seconds, or 0 if there are none. */
double job_stats_median_gap(const struct job_stats *stats);
