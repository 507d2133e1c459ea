/* The variables of frames, wherever they lie, and those of closures. */
#pragma once

#include "scan/traverse.h"

struct scan_code {
    const char *name;
    bool in_library;
    uint32_t stack_slots;
    uint32_t variable_count;
    const char *variables[]; /* locals, cells, then free variables; NULL where one has no plain name */
};

/* NULL if the frame has none. */
const struct scan_code *code_of_frame(struct scan_context *scan, uint64_t frame);

/* The frame object or generator that a running frame lies in; 0 if it lies in its thread's stack. */
uint64_t owner_of_frame(struct scan_context *scan, uint64_t frame);

/* Of a running frame, only the variables: how much of its stack is in use is in the processor's registers. */
void traverse_frame(struct visitor *visitor, uint64_t frame, bool is_running);

/* All of the stack that the frame may use. */
struct range stack_of_frame(struct scan_context *scan, uint64_t frame);

/* These take a frame object or a generator. */
const char *frame_owner_label(struct scan_context *scan, struct instance owner);
uint64_t frame_owner_bytes(struct scan_context *scan, struct instance owner);
void traverse_frame_owner(struct visitor *visitor, struct instance owner);

void traverse_closure(struct visitor *visitor, struct instance function);
