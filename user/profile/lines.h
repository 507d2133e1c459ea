/*
 * Adds up a snapshot's entries by the source line that each is blamed on. Any thread may call these
 * functions.
 */
#pragma once

#include "profile/snapshot.h"

/* The totals of one line and kind, over all callers and processes. Its pointers borrow from the snapshot. */
struct line {
    struct line_key key;
    uint64_t bytes[VIEWS], live_objects, alloc_objects;
    /* The innermost Python frame of the line's largest stack; NULL if that is the line itself. */
    const struct frame *library_frame;
    /* The line's largest stack if it ends in native frames, and otherwise NULL. */
    const struct stack *native_stack;
    /*
     * The processes that hold over a tenth of an even share of the live bytes, and how many of them are
     * workers. Both are 0 if the line has no timeline or the entries have no process labels.
     */
    unsigned processes, workers;
    const struct process_info *only_process; /* set if `processes` is 1 and that process is known */
    const struct timeline *timeline;         /* NULL if the line has none */
    /* How the line relates to the snapshot's leaks. Only leaks_find() sets it. */
    enum line_role {
        LINE_IS_ALONE,        /* nothing else is known about its bytes */
        LINE_IS_EXPLAINED,    /* the scans have found its bytes under holders that do not leak */
        LINE_IS_PART_OF_LEAK, /* a leak with a holder or with another line has its bytes */
        LINE_IS_LEAK,         /* a leak has no holder, and has this as its main line */
    } role;
};

/*
 * Returns pointers to all the lines. Those that have a timeline come first, in the order of the timelines.
 * The caller frees the array, which owns the lines. The snapshot must outlive it.
 */
GPtrArray *snapshot_lines(const struct snapshot *snapshot);

/*
 * Returns the lines that have bytes in `view`, largest first. The caller frees the array, which borrows them.
 */
GPtrArray *lines_ranked(const GPtrArray *lines, enum view view);

/* Returns the line's verdict, or VERDICT_NONE if it has no timeline. */
static inline enum verdict line_verdict(const struct line *line)
{
    return line->timeline ? line->timeline->finding.verdict : VERDICT_NONE;
}
