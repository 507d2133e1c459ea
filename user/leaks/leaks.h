/*
 * Joins a snapshot's evidence into one entry for each thing that the user must fix. The evidence is the
 * accumulation points that the scans found and the lines that sampling saw grow, and the two often describe
 * the same bytes. docs/reference/leaks.md describes the rules.
 *
 * The functions use nothing but the snapshot, so they work on one that was read from a recording. Any thread
 * may call them.
 */
#pragma once

#include "profile/lines.h"

/* Its pointers borrow from the snapshot and its lines. */
struct leak {
    const struct accumulation *point; /* NULL if only the allocating line is known */
    const struct line *line;          /* the largest growing line that is part of it, or NULL */
    double bytes, bytes_per_second;   /* gained since the attach */
    double pinned_bytes;              /* free heap that its blocks keep from being returned */
    struct allocating_line allocated_at[ALLOCATING_LINES_MAX];
};

/*
 * Returns a new array of struct leak, the fastest first. `lines` comes from snapshot_lines(), and gets each
 * line's `role` set.
 */
GArray *leaks_find(const struct snapshot *snapshot, GPtrArray *lines);

static inline struct leak *leak_at(const GArray *leaks, guint index)
{
    return &g_array_index(leaks, struct leak, index);
}

/* Returns whether a line of the user's code was seen to store into the leak's holder. */
static inline bool leak_has_keeping_line(const struct leak *leak)
{
    return leak->point && leak->point->kept_at.outcome == KEEPING_FOUND;
}

/* Returns the keeping line, or else the largest allocating line, or NULL if neither is in the user's code. */
const struct source_line *leak_line_to_fix(const struct leak *leak);

/* Returns whether a point will stop growing by itself before the job runs out of memory. */
bool stops_in_time(const struct snapshot *snapshot, const struct accumulation *point);

/* Returns whether a point grows only because `cause` does, and so is part of its leak. `cause` may be NULL.
 */
bool point_follows_from(const struct accumulation *point, const struct accumulation *cause);
