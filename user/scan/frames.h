/*
 * Traverses Python frames and closures, and names their variables. A `frame` is the address of a
 * PyFrameObject up to 3.10, and of a _PyInterpreterFrame from 3.11. The functions follow the rules of
 * scan/instance.h.
 */
#pragma once

#include "scan/instance.h"

/* What the scan has read from a code object. The names come from scan_intern(). */
struct scan_code {
    const char *name;
    bool in_library;      /* as shorten_path() decides it */
    uint32_t stack_slots; /* co_stacksize */
    uint32_t variable_count;
    const char *variables[]; /* locals, cells, then free variables; NULL for a name that is no identifier */
};

/*
 * Returns the code that a frame runs, which the context owns. Returns NULL if it cannot be read, or if the
 * frame only marks an entry into the interpreter from C.
 */
const struct scan_code *code_of_frame(struct scan_context *scan, uint64_t frame);

/*
 * Returns the object that contains a running frame: up to 3.10 the frame object itself, and from 3.11 a
 * generator. Returns 0 if the frame is in its thread's data stack.
 */
uint64_t owner_of_frame(struct scan_context *scan, uint64_t frame);

/*
 * Visits the frame's variables by name, its value stack, and its function, globals and other fields. The
 * value stack of a running frame is left out, because its depth is then known only to the processor's
 * registers.
 */
void traverse_frame(struct visitor *visitor, uint64_t frame, bool is_running);

/* Returns the frame's whole value stack, used or not, or an empty range at 0 if its code is not known. */
struct range stack_of_frame(struct scan_context *scan, uint64_t frame);

/*
 * These are instance_label(), instance_bytes() and the traversal for an object that owns a frame: a frame
 * object, a generator, a coroutine or an asynchronous generator. The label includes the function's name.
 */
const char *frame_owner_label(struct scan_context *scan, struct instance owner);
uint64_t frame_owner_bytes(struct scan_context *scan, struct instance owner);
void traverse_frame_owner(struct visitor *visitor, struct instance owner);

/* Visits the cells of a function's closure, each under the name of its variable. */
void traverse_closure(struct visitor *visitor, struct instance function);
