/*
 * Measures what a probe hit costs at this moment, by putting the real BPF programs on functions of the
 * profiler itself and timing calls to them. One thread at a time may use a timer, without the collect lock.
 */
#pragma once

#include "probe/attach.h"

/* What the tracepoints add to a page fault. It is not timed here; scripts/benchmark.py --outside checks it.
 */
#define TRACED_FAULT_SECONDS 150e-9

struct probe_timer;

/* Never returns NULL. Both arguments must outlive the timer. It uses BPF's slot 0, so there can be only one.
 */
struct probe_timer *probe_timer_new(struct bpf_handle *bpf, struct attach_state *attach);
void probe_timer_free(struct probe_timer *timer);

struct probe_costs {
    double seconds[PROBE_COUNTERS]; /* for one unit of each counter */
    double crossing_seconds; /* the part of a hit or a fault that is spent entering and leaving the kernel */
    double fault_seconds;    /* for a page fault, which the process would pay for anyway */
};

/*
 * Fills in `costs`, or returns false and sets `error` if the timed probes cannot be attached.
 *
 * At each hit the kernel looks at the links of every process on that site, so the timed sites get as many
 * `links` as the job's sites have. All but one are made for the process `other`, which does not run the
 * profiler's code and so never hits them.
 */
bool probe_timer_measure(struct probe_timer *timer, unsigned links, pid_t other, struct probe_costs *costs,
                         GError **error);

/* Returns whether the timed probes have reached BPF. */
bool probe_timer_was_hit(const struct probe_timer *timer);
