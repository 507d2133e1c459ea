/* Computes what happened between two snapshots of one run, for `report --base`. */
#pragma once

#include "profile/snapshot.h"

/*
 * Reduces `snapshot` to what has happened since `base`, and computes its verdicts again from that period.
 * `base` must be an earlier snapshot of the same run, and both must use the same stack table.
 *
 * A stack that holds less than it did in the base is left at 0, and the loss is added to shrunk_bytes. The
 * peak view is left empty unless the peak came after the base. The result gets the `base_name` of `base`. Any
 * thread may call this while no other thread uses `snapshot`.
 */
void snapshot_subtract(struct snapshot *snapshot, const struct snapshot *base);
