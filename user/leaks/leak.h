/* One thing that the user must fix, with all the evidence for it. leaks.h finds them. Any thread may read
 * one. */
#pragma once

#include "profile/lines.h"

/* It has at least one of `point`, `line` and `resource`. Its pointers borrow from the snapshot and its lines.
 */
struct leak {
    const struct accumulation *point; /* NULL if no scan has seen a holder grow */
    const struct line *line;          /* the largest growing line that is part of it, or NULL */
    const struct resource *resource;  /* the largest of `resources`, or NULL */
    const struct resource *resources[RESOURCE_KINDS]; /* the largest of each kind that is part of it */
    double bytes, bytes_per_second;                   /* gained since the attach */
    double pinned_bytes;                              /* free heap that its blocks keep from being returned */
    struct allocating_line allocated_at[ALLOCATING_LINES_MAX];
};

static inline struct leak *leak_at(const GArray *leaks, guint index)
{
    return &g_array_index(leaks, struct leak, index);
}

/* Appends an empty leak to an array of them, and returns it. */
struct leak *leaks_append(GArray *leaks);

/* Adds a point's growth and allocating lines. */
void leak_add_point(struct leak *leak, const struct accumulation *point);

/* Returns whether a line of the user's code was seen to store into the leak's holder. */
static inline bool leak_has_keeping_line(const struct leak *leak)
{
    return leak->point && leak->point->kept_at.outcome == KEEPING_FOUND;
}

/* Returns whether the leak is best described by its resource, and not by objects or pages that come with it.
 */
bool leak_is_mainly_resource(const struct leak *leak);

/* Returns whether the line to fix is the one that created the leak's resource. */
bool leak_is_fixed_where_created(const struct leak *leak);

/* Returns the creating, keeping or largest allocating line, or NULL if none is in the user's code. */
const struct source_line *leak_line_to_fix(const struct leak *leak);

/* Returns the pid of the process that has the leak, or 0 if several may have it. */
int64_t leak_only_pid(const struct leak *leak);

/* Returns the holder that a leak's point is part of, or NULL. The snapshot owns it. */
const struct holder *leak_find_holder(const struct snapshot *snapshot, const struct leak *leak);

/* Returns whether a point will stop growing by itself before the job runs out of memory. */
bool stops_in_time(const struct snapshot *snapshot, const struct accumulation *point);

/* Two rates are of the same growth if they are within this factor. */
#define SAME_RATE_FACTOR 2
/* Where the rates are the only evidence, they must be within this factor. */
#define CLOSE_RATE_FACTOR 1.4

static inline bool is_within_factor(double ratio, double factor)
{
    return ratio < factor && ratio > 1 / factor;
}
