/*
 * The stacks of one view as lists of frames. Folded stacks, the SVG flame graph and the speedscope file are
 * all written from these, so they agree. Any thread may call these functions.
 */
#pragma once

#include "base/units.h"
#include "report/report.h"

struct folded_frame {
    char *text;     /* printable, and without a ";" */
    unsigned index; /* in the array that folded_visit() returns */
    enum frame_role {
        FRAME_IS_USERS,
        FRAME_IS_LIBRARYS, /* a label such as "[thread loader]" counts as this too */
        FRAME_IS_NATIVE,
        FRAME_IS_KIND, /* the last frame, which says what kind of memory it is */
    } role;
};

/* Handles one stack. `frames` has pointers to struct folded_frame, outermost first. It is valid in the call.
 */
typedef void folded_visitor(void *context, const GPtrArray *frames, uint64_t bytes);

/*
 * Visits each stack of the view that `options` choose. Frames with the same text are one struct. Returns all
 * the frames in an array that owns them, which the caller frees.
 */
GPtrArray *folded_visit(const struct snapshot *snapshot, const struct report_options *options,
                        folded_visitor *visit, void *context);

/* Returns the frame that marks an entry's live bytes as an estimate. The entry must have live bytes. */
struct short_text estimate_frame(const struct entry *entry);
