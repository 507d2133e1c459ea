/*
 * Applies and reverts the patches that redirect a process's allocations to the shim: a jump near the start of
 * each allocator function, and the entries of CPython's allocator tables. Each patch is a single write, and
 * the shim works with any subset of them in place, so the target is safe if the profiler dies between two
 * writes. A patch set is for one thread at a time.
 */
#pragma once

#include "inject/linker.h"

/* The writes that would take a process from its present state to the wanted one. */
struct patch_set {
    GArray *patches; /* empty if the process is already in the wanted state */
    /* The start of an allocator function is unreadable, or something other than a shim has changed it. */
    bool has_foreign_code;
    bool covers_object_tables; /* both tables were found, and use the build's own object allocator */
    bool objects_use_malloc;   /* the tables hold the raw allocator, as with PYTHONMALLOC=malloc */
};

/*
 * Reads the process, and returns the writes that would install `linked`. If `linked` is NULL, returns those
 * that would restore the original code and tables. `shim_code` holds the address ranges of every shim in the
 * process. The result is never NULL; the caller owns it, and `plan` and `linked` must outlive it.
 */
struct patch_set *patch_set_read(const struct shim_plan *plan, const struct process *process,
                                 const GArray *shim_code, const struct linked_shim *linked);
void patch_set_free(struct patch_set *patch_set);
DEFINE_SCOPED(patch_set)

/*
 * Makes the writes. If one fails, it reverts the earlier ones, sets `error` and returns false. Call it only
 * from the work function of ptrace_stop_run(), with a set that was read during the same pause.
 */
bool patch_set_apply(const struct patch_set *patch_set, const struct ptrace_stop *stop, GError **error);
