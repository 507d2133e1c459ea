/* What a probe hit costs just now, timed on functions of our own with the real BPF programs. */
#pragma once

#include "probe/attach.h"

struct hit_timer;

/* Borrows both. */
struct hit_timer *hit_timer_new(struct kernel *kernel, struct prober *prober);
void hit_timer_free(struct hit_timer *timer);

struct hit_costs {
    double seconds[TOLLS];   /* for one of each toll */
    double crossing_seconds; /* of a hit or a fault, the part that is the way into the kernel and back */
    double fault_seconds;    /* for a page fault, which the process would pay anyway */
};

/*
 * The kernel looks at every process's link on a site at each hit, so the timed sites are given as many links.
 * All but one are in the name of process `other`, which does not run this program and never meets them.
 */
bool hit_timer_measure(struct hit_timer *timer, unsigned links, pid_t other, struct hit_costs *costs,
                       GError **error);

/* Whether the timed probes have reached BPF. */
bool hit_timer_was_heard(const struct hit_timer *timer);
