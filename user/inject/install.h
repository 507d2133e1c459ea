/*
 * Putting the gate into a process, and taking it out. Its mappings are never removed, because a thread may be
 * inside them at any time; the next install uses them again.
 */
#pragma once

#include "inject/plan.h"

/* A descriptor, which keeps other profilers out until it is closed. Those that only read can share it. */
int shim_lock(const struct process *process, bool is_shared, GError **error);

/* Whether anything in the process leads to a gate. */
bool shim_is_installed(const struct shim_plan *plan, const struct process *process);

struct shim;

/*
 * Borrows both, and needs the lock. The gate is asleep. The process is not stopped if it has the gate
 * already, and that has never been awake: the case of a fork.
 */
struct shim *shim_install(const struct shim_plan *plan, const struct process *process, GError **error);
/* Leaves it in. */
void shim_free(struct shim *shim);
DEFINE_SCOPED(shim)

/* All that shim_install can know without stopping the process. */
bool shim_check_can_install(const struct shim_plan *plan, const struct process *process, GError **error);

struct shim_info {
    const struct binary *file;
    struct range state;
    double paused_seconds;
    bool sees_objects, misses_objects; /* neither, if objects come from malloc */
};

struct shim_info shim_info(const struct shim *shim);

/* In the file: where to put the probe. */
uint64_t shim_site_offset(uint32_t site);

/* Once the site is probed. It goes back to sleep by itself when the probe has gone. */
bool shim_enable(const struct shim *shim, uint32_t site, uint32_t sample_interval, GError **error);

/* False if something has since been put in its place. */
bool shim_is_intact(const struct shim *shim);

/* Whether a profiler listens to a gate in the process. The lock does not reach into other mounts of /proc. */
bool shim_check_unused(const struct shim_plan *plan, const struct process *process, GError **error);

/* Restores the code and the tables, and needs the lock. `was_in` says whether there was anything to do. */
bool shim_remove(const struct shim_plan *plan, const struct process *process, bool *was_in, GError **error);
