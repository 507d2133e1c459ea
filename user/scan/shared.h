/*
 * Measures the memory that a second holder keeps alive too. The walk notes only the objects that two holders
 * refer to directly, because it cannot afford to remember each object's parent. This module traverses from
 * those objects again. Call it from the thread that runs the scan, after the walk has finished.
 */
#pragma once

#include "scan/walk.h"

/* Receives memory at `path` that the holder `other` keeps alive too. `objects` is 0 or 1. */
typedef void shared_memory_fn(void *context, uint32_t path, uint32_t other, uint64_t bytes, uint64_t objects);

/*
 * Reports each such object and buffer once. `is_wanted` has an element for each path, and the others are
 * skipped. The target keeps running, so the sizes can differ from those that the walk found.
 */
void shared_measure(struct walk *walk, const bool *is_wanted, shared_memory_fn *report, void *context);
