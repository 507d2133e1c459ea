/*
 * Interned frames and call stacks. A stack table stores each one once, so they are compared by address. They
 * never change, and they live until a mark-and-sweep pass finds them unused or the table is freed.
 *
 * A table is not thread-safe: one thread at a time may use it. Any thread may read a frame or a stack that no
 * sweep can free in the meantime.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "base/cleanup.h"

struct frame {
    const char *name;
    const char *path;       /* NULL for a label, such as "[thread loader]" */
    const char *short_path; /* the path as reports show it, such as "numpy/_core/numeric.py" */
    int32_t line;           /* 0 if the instruction has no line number */
    bool in_library;        /* the file is in the standard library or an installed package */
    bool is_native;         /* C or C++ code; `path` is its source file, or its library if `line` is 0 */
};

/* The labels below appear in folded stacks and recordings, so they are frozen like the keys in keys.c. */

/* These two mark missing native frames. They count as native, and come right after the Python line. */
#define NATIVE_FRAMES_CUT "[native frames cut]"
#define NATIVE_FRAMES_LOST "[native frames lost]"

/* Stands in for the stack of pages that became resident without a page fault that the profiler saw. */
#define NO_FAULT_SEEN "[no fault seen]"
/* Replaces it once the tracing of page faults has been paused. */
#define FAULTS_NOT_TRACED "[faults not traced]"
/* Stands in for a stack that is counted under LOSS_STACKS. */
#define STACK_LOST "[stack lost]"
/* Replaces the callers of the little-used stacks that ledger_gc() has shortened. */
#define RARE_STACKS "[rare stacks]"

/* A stack is its innermost frame and a link to the stack of that frame's caller. */
struct stack {
    const struct stack *caller; /* NULL for the outermost frame */
    const struct frame *frame;
};

/* Returns the stack without the native frames at its inner end, or NULL if no other frame is left. */
const struct stack *python_stack(const struct stack *stack);

/*
 * Returns the frame that a stack's memory is blamed on: the innermost Python frame that the user wrote, or if
 * there is none, the innermost frame that is not native. Returns NULL for a NULL stack.
 */
const struct frame *blamed_frame(const struct stack *stack);

struct stack_table;

/* Returns a table for up to `capacity` stacks, counting each prefix as one, and as many frames. */
struct stack_table *stack_table_new(uint32_t capacity);

/* Frees the table with all its frames and stacks. It accepts NULL. */
void stack_table_free(struct stack_table *table);
DEFINE_SCOPED(stack_table)

/* Returns the table's own copy of a frame, or NULL if the frame is new and the table is full. */
const struct frame *stack_table_frame(struct stack_table *table, struct frame frame);

/* Does the same for a frame that has only a name. */
const struct frame *stack_table_label(struct stack_table *table, const char *label);

/*
 * Returns the stack in which `caller` calls `frame`; `caller` is NULL for the outermost frame. The table owns
 * the result. Returns NULL if `frame` is NULL, or if the stack is new and the table is full.
 */
const struct stack *stack_table_push(struct stack_table *table, const struct stack *caller,
                                     const struct frame *frame);

/* The set of addresses that a mark phase has found in use: frames, stacks, and the ledger's accounts. */
struct marks;

/* Returns an empty set, which the caller frees. marks_free() accepts NULL. */
struct marks *marks_new(void);
void marks_free(struct marks *marks);
DEFINE_SCOPED(marks)

/* Marks one address, which may be NULL. */
void mark(struct marks *marks, const void *thing);

/* Marks a stack with all its callers and their frames. It accepts NULL. */
void mark_stack(struct marks *marks, const struct stack *stack);

/* Returns whether the address has been marked. */
bool is_marked(const struct marks *marks, const void *thing);

/* Frees the stacks and frames that are not marked. Their addresses will be reused. */
void stack_table_sweep(struct stack_table *table, const struct marks *marks);

/* Returns whether a sweep is worthwhile: the table is over half full, and has recently gained many stacks. */
bool stack_table_wants_sweep(const struct stack_table *table);
