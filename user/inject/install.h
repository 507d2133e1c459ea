/*
 * Putting the gate into a process, and taking it out. Its mappings are never removed, because a thread may be
 * inside them at any time; the next install uses them again.
 */
#pragma once

#include "inject/plan.h"

/* A descriptor, which keeps other profilers out until it is closed. Those that only read can share it. */
int gate_lock(const struct process *process, bool is_shared, GError **error);

/* Whether anything in the process leads to a gate. */
bool gate_is_in(const struct gate_plan *plan, const struct process *process);

struct gate;

/*
 * Borrows both, and needs the lock. The gate is asleep. The process is not stopped if it has the gate
 * already, and that has never been awake: the case of a fork.
 */
struct gate *gate_install(const struct gate_plan *plan, const struct process *process, GError **error);
/* Leaves it in. */
void gate_free(struct gate *gate);
DEFINE_SCOPED(gate)

/* All that gate_install can know without stopping the process. */
bool gate_check_can_install(const struct gate_plan *plan, const struct process *process, GError **error);

struct gate_facts {
    const struct binary *file;
    struct range state;
    double paused_seconds;
    bool sees_objects, misses_objects; /* neither, if objects come from malloc */
};

struct gate_facts gate_facts(const struct gate *gate);

/* In the file: where to put the probe. */
uint64_t gate_site_offset(uint32_t site);

/* Once the site is probed. It goes back to sleep by itself when the probe has gone. */
bool gate_wake(const struct gate *gate, uint32_t site, uint32_t sample_interval, GError **error);

/* False if something has since been put in its place. */
bool gate_is_whole(const struct gate *gate);

/* Whether a profiler listens to a gate in the process. The lock does not reach into other mounts of /proc. */
bool gate_check_unheard(const struct gate_plan *plan, const struct process *process, GError **error);

/* Restores the code and the tables, and needs the lock. `was_in` says whether there was anything to do. */
bool gate_remove(const struct gate_plan *plan, const struct process *process, bool *was_in, GError **error);
