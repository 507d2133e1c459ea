/* The system calls that give a halted process a gate, or wipe the state of the one that it has. */
#pragma once

#include "inject/linker.h"

/* Returns the gate's file. On failure nothing stays mapped; ERROR_BUSY if one of its places has been taken.
 */
struct binary *loader_map(struct ptrace_stop *stop, const struct shim_plan *plan,
                          const struct linked_shim *linked, GError **error);

/* Leaves it asleep, with no mark of any block and no memory. With no blueprint, it only clears the spare
 * code. */
bool loader_wipe(struct ptrace_stop *stop, const struct shim_plan *plan, const struct linked_shim *linked,
                 GError **error);
