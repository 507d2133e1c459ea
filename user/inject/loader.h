/*
 * Makes a stopped process map the shim, or wipe the state of a shim that it already has, by running system
 * calls in it. Call these functions only from the work function of ptrace_stop_run().
 */
#pragma once

#include "inject/linker.h"

/*
 * Maps the shim's code, trampoline areas and state at the addresses that it was linked for. Returns the
 * shim's memfd, which the caller owns.
 *
 * Returns NULL and sets `error` on failure. If a step fails, the mappings made before it are removed. The
 * error is ERROR_BUSY if another attempt may succeed, such as when the process has taken one of the addresses
 * in the meantime.
 */
struct binary *loader_map(struct ptrace_stop *stop, const struct shim_plan *plan,
                          const struct linked_shim *linked, GError **error);

/*
 * Discards the pages of the shim's state. That disables the shim, forgets every sampled block and releases
 * the memory. If `linked` is NULL, it only restores the code cave. Returns false and sets `error` on failure.
 */
bool loader_wipe(struct ptrace_stop *stop, const struct shim_plan *plan, const struct linked_shim *linked,
                 GError **error);
