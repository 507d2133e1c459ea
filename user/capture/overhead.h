/*
 * Estimates how much the probes slow each process. It multiplies BPF's counts of probe hits by the cost of a
 * hit, which it times again and again. Only the main thread calls it.
 */
#pragma once

#include "collect/tracking/tracking.h"
#include "probe/probe_cost.h"

struct overhead;

/* Never returns NULL. Takes the timer. */
struct overhead *overhead_new(struct probe_timer *timer);
void overhead_free(struct overhead *overhead);

/*
 * Updates the estimates from a fresh array of struct probed_process, and sets the `ready_share` of each.
 * Returns the share of its time since the last call that the most affected process has lost to the probes.
 * That leaves out the tracing of page faults, which the slowdowns include.
 */
double overhead_measure(struct overhead *overhead, GArray *processes, bool traces_faults);

/* Slowdowns are ratios of CPU time, and 0 until there is an estimate. */
struct slowdown {
    double now;     /* since the last measurement */
    double overall; /* the mean since its attach, of the process that has spent the most time in probes */
    pid_t overall_pid;
};

struct slowdown overhead_slowdown(const struct overhead *overhead);
