/*
 * Stores the stacks that continue from a Python line into native frames. They have a stack table of their
 * own, so that they can never fill the table of Python stacks. The caller holds the collect lock.
 */
#pragma once

#include "collect/native/native_frame.h"

struct native_stacks;

/* Never returns NULL. The table of Python stacks must outlive the result. */
struct native_stacks *native_stacks_new(struct stack_table *python_stacks);
/* Frees all stacks that it has returned. */
void native_stacks_free(struct native_stacks *stacks);

/*
 * Returns the Python stack followed by the trace's frames; never NULL. A cut trace begins with "[native
 * frames cut]". If `trace` is NULL or the table is full, the stack ends in "[native frames lost]". The result
 * lives until a sweep finds it unmarked.
 */
const struct stack *native_stacks_extend(struct native_stacks *stacks, const struct stack *python,
                                         const struct native_trace *trace);

/* These work like stack_table_sweep() and stack_table_wants_sweep(). */
void native_stacks_sweep(struct native_stacks *stacks, const struct marks *marks);
bool native_stacks_want_sweep(const struct native_stacks *stacks);
