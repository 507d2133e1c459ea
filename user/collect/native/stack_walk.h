/* Walks a copied native stack from the allocator up to the interpreter, and names the frames on the way. */
#pragma once

#include "collect/native/code_map.h"
#include "probe/attach_plan.h"

/*
 * Returns the frames, whose array the caller owns. The interpreter's own frames and the allocator's are left
 * out. `fs` is for finding debug files, and may be NULL. The first walk through a file loads its symbols and
 * DWARF, which can take seconds. The caller holds the unwinder's lock.
 */
struct native_trace walk_native_stack(const struct native_event *event, const struct attach_plan *plan,
                                      struct code_map *map, const struct target_fs *fs);
