/* What a probe hit costs on this machine, timed on functions of our own with the real BPF programs. */
#pragma once

#include "capture/kernel.h"

struct hit_costs {
    double seconds[TOLLS]; /* for one of each toll */
};

/*
 * The kernel looks at every link on a site at each hit, so the cost is measured beside `other_links` that
 * belong to process `other`, which does not run this program. Adds to `used_links` those that it does not
 * have yet.
 */
bool hit_costs_measure(struct kernel *kernel, unsigned other_links, pid_t other, struct hit_costs *costs,
                       GPtrArray *used_links);
