/*
 * Estimates how much the probes slow each process, and turns off allocation tracking in a process that
 * exceeds
 * --max-slowdown for too long. The estimate multiplies BPF's counts of probe hits by the cost of a hit, which
 * is timed at each check. Only the main thread calls it.
 */
#pragma once

#include "capture/page_poller.h"
#include "probe/probe_cost.h"

/* How long a process may exceed the limit. Time under the limit is subtracted. */
#define OVERHEAD_TIMEOUT_SECONDS 30

struct overhead_settings {
    double limit;    /* a ratio such as 1.5; 0 for no limit */
    bool only_warns; /* the probes stay in when the limit is exceeded */
};

struct overhead;

/* Never returns NULL. Takes the timer. The other objects must outlive the result. */
struct overhead *overhead_new(struct overhead_settings settings, struct collector *collector,
                              struct page_poller *page_poller, struct probe_timer *timer,
                              struct message_queue *messages);
void overhead_free(struct overhead *overhead);

/* Updates the estimates and enforces the limit. Call it about once a second. */
void overhead_check(struct overhead *overhead, double watched_seconds);

/* Slowdowns are ratios of CPU time, and 0 until there is an estimate. */
struct slowdown {
    double now;     /* since the last check, of the process that spent the most time in probes then */
    double overall; /* while it was probed, of the process that has spent the most time in probes in all */
    pid_t overall_pid;
    unsigned stops; /* in how many processes allocation tracking was turned off */
    double first_stop_seconds;
};

struct slowdown overhead_slowdown(const struct overhead *overhead);
