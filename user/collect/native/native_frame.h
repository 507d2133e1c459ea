/* The result of unwinding, in a form that the unwinder thread can hand to the recorder. */
#pragma once

#include "profile/stacks.h"

/* One native function at one call site. It is reference counted, and any thread may hold a reference. */
struct native_frame {
    struct frame text; /* owns its strings, and never changes */
    /* For native_stacks.c, under the collect lock: the same frame in its stack table, until the next sweep.
     */
    const struct frame *interned;
    uint64_t interned_epoch;
};

/* Copies the strings. Returns one reference. */
struct native_frame *native_frame_new(struct frame text);
struct native_frame *native_frame_ref(struct native_frame *frame);
void native_frame_free(struct native_frame *frame);

/* The native frames between an allocation and the Python line that caused it. */
struct native_trace {
    GPtrArray *frames; /* references to struct native_frame, innermost first */
    bool is_cut;       /* unwinding stopped before it reached the interpreter or the start of the thread */
};
