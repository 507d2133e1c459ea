/*
 * The jumps and table entries that lead to the gate. Each is one write, and the gate is correct with any of
 * them in or out, so the work can be cut short anywhere.
 */
#pragma once

#include "inject/linker.h"

/* What stands between a process as it is and as it should be. */
struct wiring {
    GArray *patches;
    bool has_foreign_code;   /* at the start of an allocator's function */
    bool reaches_objects;    /* the build's own allocator is in use, and both of its tables were found */
    bool objects_are_blocks; /* PYTHONMALLOC=malloc */
};

/* Towards the blueprint's gate; without one, back to the files. `gate_code` is the ranges of all gates. */
struct wiring *wiring_read(const struct gate_plan *plan, const struct process *process,
                           const GArray *gate_code, const struct blueprint *blueprint);
void wiring_free(struct wiring *wiring);
DEFINE_SCOPED(wiring)

/* All of it or nothing. It must have been read during the same halt. */
bool wiring_apply(const struct wiring *wiring, const struct halt *halt, GError **error);
