/* Figures about the job's processes, of a fixed size however many come and go. */
#pragma once

#include <stdint.h>

#include <glib.h>

#define GAPS_KEPT 1024

struct job_stats {
    uint64_t at_attach, started, ended;
    uint64_t gap_count;
    float gaps[GAPS_KEPT], worst_gap; /* seconds from a start to its probes; the latest ones */
    uint64_t largest_ended_bytes;
    char largest_ended[128]; /* the process that held them */
};

void job_stats_add_gap(struct job_stats *stats, double seconds);
double job_stats_median_gap(const struct job_stats *stats);
