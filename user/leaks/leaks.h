/*
 * Joins a snapshot's evidence into one entry for each thing that the user must fix. The evidence is the
 * accumulation points that the scans found, the lines that sampling saw grow, and the kernel's resources.
 * These often describe the same bytes. docs/reference/leaks.md describes the rules.
 *
 * The functions use nothing but the snapshot, so they work on one that was read from a recording. Any thread
 * may call them.
 */
#pragma once

#include "leaks/leak.h"

/*
 * Returns a new array of struct leak, the fastest first. `lines` comes from snapshot_lines(), and gets each
 * line's `role` set.
 */
GArray *leaks_find(const struct snapshot *snapshot, GPtrArray *lines);

/* Returns whether a point grows only because `cause` does, and so is part of its leak. `cause` may be NULL.
 */
bool point_follows_from(const struct accumulation *point, const struct accumulation *cause);
