/* What a probe hit costs just now, timed on functions of our own with the real BPF programs. */
#pragma once

#include "probe/attach.h"

struct probe_timer;

/* Borrows both. */
struct probe_timer *probe_timer_new(struct bpf_handle *bpf, struct attach_state *attach);
void probe_timer_free(struct probe_timer *timer);

struct probe_costs {
    double seconds[PROBE_COUNTERS]; /* for one of each toll */
    double crossing_seconds; /* of a hit or a fault, the part that is the way into the kernel and back */
    double fault_seconds;    /* for a page fault, which the process would pay anyway */
};

/*
 * The kernel looks at every process's link on a site at each hit, so the timed sites are given as many links.
 * All but one are in the name of process `other`, which does not run this program and never meets them.
 */
bool probe_timer_measure(struct probe_timer *timer, unsigned links, pid_t other, struct probe_costs *costs,
                         GError **error);

/* Whether the timed probes have reached BPF. */
bool probe_timer_was_hit(const struct probe_timer *timer);
