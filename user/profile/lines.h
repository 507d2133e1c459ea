/* A snapshot's entries, added up by the line that they are blamed on. */
#pragma once

#include "profile/snapshot.h"

struct line {
    struct line_key key;
    uint64_t bytes[VIEWS], live_objects, alloc_objects;
    const struct frame
        *library_frame; /* the innermost Python of its largest stack, if that is another frame */
    const struct stack *native_stack;        /* its largest stack, if that ends in native frames */
    unsigned processes, workers;             /* that hold a good part of it */
    const struct process_info *only_process; /* if that is one of several, and is known */
    const struct timeline *timeline;         /* NULL if it has none */
};

/* Pointers to lines: those with a timeline first, in the order of the timelines. It owns them. */
GPtrArray *snapshot_lines(const struct snapshot *snapshot);

/* The lines that have bytes in this view, largest first. It borrows them. */
GPtrArray *lines_ranked(const GPtrArray *lines, enum view view);

static inline enum verdict line_verdict(const struct line *line)
{
    return line->timeline ? line->timeline->finding.verdict : VERDICT_NONE;
}
