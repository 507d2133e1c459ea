/* Leaves the start of a run out of a snapshot, when no snapshot of that time exists to serve as a base. */
#pragma once

#include "profile/snapshot.h"

/*
 * Returns an estimate of the run's snapshot at `seconds`, for snapshot_subtract(). The caller frees it before
 * the stack table. The timelines give each line's live bytes at that time, and those are shared among the
 * line's stacks as the final bytes are. Allocated bytes, the peak and the holders have no such timelines. Any
 * thread may call this.
 */
struct snapshot *snapshot_estimate_at(const struct snapshot *snapshot, double seconds);
