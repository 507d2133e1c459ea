/*
 * The jumps and table entries that lead to the gate. Each is one write, and the gate is correct with any of
 * them in or out, so the work can be cut short anywhere.
 */
#pragma once

#include "inject/linker.h"

/* What stands between a process as it is and as it should be. */
struct patch_set {
    GArray *patches;
    bool has_foreign_code;   /* at the start of an allocator's function */
    bool reaches_objects;    /* the build's own allocator is in use, and both of its tables were found */
    bool objects_are_blocks; /* PYTHONMALLOC=malloc */
};

/* Towards the blueprint's gate; without one, back to the files. `shim_code` is the ranges of all gates. */
struct patch_set *patch_set_read(const struct shim_plan *plan, const struct process *process,
                                 const GArray *shim_code, const struct linked_shim *linked);
void patch_set_free(struct patch_set *patch_set);
DEFINE_SCOPED(patch_set)

/* All of it or nothing. It must have been read during the same halt. */
bool patch_set_apply(const struct patch_set *patch_set, const struct ptrace_stop *stop, GError **error);
