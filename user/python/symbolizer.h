/* Names and lines for the code positions that BPF records. */
#pragma once

#include "events.h"
#include "profile/snapshot.h"
#include "python/interpreter.h"

struct symbolizer;

/*
 * Borrows all three; the interpreter need have only its process until code is seen. With `split_threads`,
 * every stack gets its thread as its root.
 */
struct symbolizer *symbolizer_new(const struct interpreter *python, char *const *roots,
                                  struct stack_table *stacks, bool split_threads);
void symbolizer_free(struct symbolizer *symbolizer);

/*
 * Returns whether it had to read the process, for a part that BPF could not copy. If so, the caller must
 * forget the code unless it is still alive afterwards.
 */
bool symbolizer_learn_code(struct symbolizer *symbolizer, const struct code_event *event);
void symbolizer_forget_code(struct symbolizer *symbolizer, uint32_t id);

/* Forgets its frames, and all code that it learnt before the last tidying. */
void symbolizer_gc(struct symbolizer *symbolizer);

/* NULL if the stack table is full. Unreadable code gives a frame that says so, and sets `has_gaps`. */
const struct stack *symbolizer_resolve(struct symbolizer *symbolizer, const struct stack_event *event,
                                       bool *has_gaps);
