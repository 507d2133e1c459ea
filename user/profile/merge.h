/* Combines the snapshots of several runs, such as the ranks of one job, into one snapshot. */
#pragma once

#include "profile/snapshot.h"

/*
 * Returns a new snapshot that adds up `parts`, which the caller frees. `parts` holds pointers to one or more
 * snapshots that use the same stack table; they are not changed, and need not outlive the result.
 *
 * Timelines are lined up at their ends. Verdicts are not computed again: a line gets the most severe verdict
 * that any part gave it, so one rank's leak is not lost among the others. Any thread may call this.
 */
struct snapshot *snapshots_merge(const GPtrArray *parts);
