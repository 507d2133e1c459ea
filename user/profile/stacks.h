/* Frames and call stacks, each stored once. They never change, and live until their table sweeps them. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "base/cleanup.h"

struct frame {
    const char *name;
    const char *path;       /* NULL for a label, such as "[thread loader]" */
    const char *short_path; /* as a person would name the file */
    int32_t line;           /* 0 if the instruction has none */
    bool in_library;        /* the standard library or an installed package */
    bool is_native;         /* its path is its source file, or with line 0 its library */
};

/* Labels that are native frames too. They come right after the Python line. */
#define NATIVE_FRAMES_CUT "[native frames cut]"
#define NATIVE_FRAMES_LOST "[native frames lost]"

/* The root of pages that came without a fault. */
#define NO_FAULT_SEEN "[no fault seen]"
#define STACK_LOST "[stack lost]"
/* The root of the stacks that ledger_gc has shortened. */
#define RARE_STACKS "[rare stacks]"

struct stack {
    const struct stack *caller; /* NULL at the root */
    const struct frame *frame;
};

/* Without the native frames that it ends in. */
const struct stack *python_stack(const struct stack *stack);

/* The innermost Python frame that the user wrote; failing that, the innermost. NULL for no stack. */
const struct frame *blamed_frame(const struct stack *stack);

struct stack_table;

/* The table holds up to `capacity` stacks, counting each prefix, and as many frames. */
struct stack_table *stack_table_new(uint32_t capacity);
void stack_table_free(struct stack_table *table);
DEFINE_SCOPED(stack_table)

/* These copy what they are given, and return NULL when the table is full. */
const struct frame *stack_table_frame(struct stack_table *table, struct frame frame);
const struct frame *stack_table_label(struct stack_table *table, const char *label);
const struct stack *stack_table_push(struct stack_table *table, const struct stack *caller,
                                     const struct frame *frame);

/* The frames, stacks and accounts that something still points to. */
struct marks;

struct marks *marks_new(void);
void marks_free(struct marks *marks);
DEFINE_SCOPED(marks)

/* These take NULL too. A stack brings its callers and its frames. */
void mark(struct marks *marks, const void *thing);
void mark_stack(struct marks *marks, const struct stack *stack);

bool is_marked(const struct marks *marks, const void *thing);

/* Drops the stacks and frames that are not marked. Their addresses will be used again. */
void stack_table_sweep(struct stack_table *table, const struct marks *marks);

/* Whether it is over half full, and has lately gained much that a sweep may free. */
bool stack_table_wants_sweep(const struct stack_table *table);
