/*
 * Installs, enables and removes the shim: the allocator wrappers that --inject places in a target (see
 * inject/shim/). This header is the folder's entry point.
 *
 * A shim that is installed but disabled passes every call on and counts nothing. Removal restores the
 * target's code and allocator tables, but never unmaps the shim, because a thread may be running inside it at
 * any time. The next install reuses the mappings.
 *
 * Any thread may call these functions, but a struct shim is for one thread at a time. shim_install() and
 * shim_remove() use ptrace and can block for seconds, so they must not be called under the collect lock.
 */
#pragma once

#include "inject/plan.h"

/*
 * Locks the process against other profilers, with flock() on /proc/PID/mem, and does not wait. Read-only
 * profilers share the lock; --inject and detach need it exclusively. Returns a descriptor that holds the lock
 * until the caller closes it, or -1 with `error` set.
 */
int shim_lock(const struct process *process, bool is_shared, GError **error);

/* Returns whether any allocator function or allocator table of the process points into a shim. */
bool shim_is_installed(const struct shim_plan *plan, const struct process *process);

/* The profiler's handle on the shim in one process. */
struct shim;

/*
 * Installs the shim and leaves it disabled. The caller must hold the exclusive lock, and `plan` and `process`
 * must outlive the result. Returns NULL and sets `error` on failure.
 *
 * This pauses the process, unless the shim is already installed there and has never been enabled. That is the
 * case in a child that was forked from a profiled process.
 */
struct shim *shim_install(const struct shim_plan *plan, const struct process *process, GError **error);

/* Frees the handle, which may be NULL. The shim stays installed in the process. */
void shim_free(struct shim *shim);
DEFINE_SCOPED(shim)

/*
 * Runs those checks of shim_install() that need no pause, and changes nothing in the process. It takes the
 * lock itself. Returns false and sets `error` if an install would be refused.
 */
bool shim_check_can_install(const struct shim_plan *plan, const struct process *process, GError **error);

struct shim_info {
    const struct binary *file; /* the memfd that holds the shim's code; the shim owns it */
    struct range state;        /* the shim's writable memory in the process */
    double paused_seconds;     /* the longest pause that the install caused; 0 if it needed none */
    /*
     * sees_objects: the shim wraps CPython's object allocator. misses_objects: another object allocator is in
     * use, which the shim cannot wrap. Both are false if objects come from malloc, where the shim counts them
     * as ordinary blocks.
     */
    bool sees_objects, misses_objects;
};

/* Returns what the install found. The result is valid until the shim is freed. */
struct shim_info shim_info(const struct shim *shim);

/*
 * Returns the offset of a probe site in shim_info().file. A site is an empty function that the shim calls to
 * report an event to BPF. Forked processes share the file, so each uses a site of its own.
 */
uint64_t shim_site_offset(uint32_t site);

/*
 * Starts sampling, once in every `sample_interval >> density` bytes on average. The caller must first attach
 * a uprobe to the site, because the shim disables itself if it takes a sample and finds no uprobe there.
 * Returns false and sets `error` if the process cannot be written to.
 */
bool shim_enable(const struct shim *shim, uint32_t site, uint32_t sample_interval, uint32_t density,
                 GError **error);

/*
 * Changes the density of an enabled shim. Each thread changes over after its next sample. Returns false if
 * the process cannot be written to.
 */
bool shim_set_density(const struct shim *shim, uint32_t density);

/* Returns false if something has overwritten the shim's jumps or table entries since the install. */
bool shim_is_intact(const struct shim *shim);

/*
 * Returns false and sets `error` if another profiler has a uprobe on an enabled shim in the process. This
 * catches a profiler that uses another mount of /proc, which shim_lock() does not exclude.
 */
bool shim_check_unused(const struct shim_plan *plan, const struct process *process, GError **error);

/*
 * Restores the process's code and allocator tables, and releases the pages of the shim's state. The caller
 * must hold the exclusive lock. Sets `*was_installed` to whether there was anything to undo; the process is
 * paused only if there was. Returns false and sets `error` on failure.
 */
bool shim_remove(const struct shim_plan *plan, const struct process *process, bool *was_installed,
                 GError **error);
