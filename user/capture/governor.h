/*
 * The policy that keeps the mean slowdown under --max-slowdown. It says when allocations are tracked.
 *
 * Time earns credit, and time that the job loses to the probes spends it. Tracking stays on while there is
 * credit. After that it is paused, and credit is saved for bursts, which are made when the heap grows.
 *
 * The governor has no clock and does nothing itself. One thread at a time may use it.
 */
#pragma once

#include "ledger/heap_estimate.h"

/* The time from the attach in which every allocation is tracked, whatever that costs. */
#define EXACT_SECONDS 30

enum tracking {
    TRACKING_ON,
    TRACKING_PAUSED,
    TRACKING_BURST,
};

/* What has happened since the last step. */
struct governor_input {
    double seconds;
    double lost_share; /* of the time of the process that was slowed the most, from 0 to 1 */
    enum heap_growth growth;
    bool is_tracked;      /* some process has its allocator probes in */
    bool tracks_all_busy; /* every process that uses the CPU has */
};

struct governor {
    enum tracking tracking;
    double budget;                        /* the share of its time that the job may lose */
    double credit_seconds;                /* negative after a burst has overrun */
    double seconds;                       /* since the attach */
    double phase_seconds;                 /* since `tracking` last changed */
    double tracked_seconds, lost_seconds; /* in the current or last burst, or else of late */
    unsigned misses; /* how many bursts in a row have followed one that missed the growth */
    bool is_trial;   /* the burst only tests whether tracking has become cheap */
    bool has_fitted; /* the last burst has shown that it has */
};

/* `max_slowdown` is a ratio above 1. */
struct governor governor_start(double max_slowdown);

/* Advances the governor, and so may change its `tracking`. */
void governor_step(struct governor *governor, struct governor_input input);

/* Returns the slowdown during the current or last burst, as a ratio. */
double governor_burst_slowdown(const struct governor *governor);

/* Returns whether tracking is paused, or soon will be if the job goes on as it does. */
bool governor_needs_heap_level(const struct governor *governor);
