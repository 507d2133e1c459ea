/*
 * Turns the code positions that BPF records into stacks of function names and line numbers, for one process.
 * BPF gives each code object an id and reports it once. Stacks then refer to code by that id.
 *
 * A symbolizer is not thread-safe. In the profiler, the collect lock protects it.
 */
#pragma once

#include "events.h"
#include "profile/snapshot.h"
#include "python/interpreter.h"

struct symbolizer;

/*
 * Returns a new symbolizer, which the caller frees with symbolizer_free(). The interpreter, the source roots
 * and the stack table must outlive it. Only the interpreter's `process` has to be set before the first call
 * of symbolizer_learn_code(). With `split_threads`, every stack starts with a frame that names its thread.
 */
struct symbolizer *symbolizer_new(const struct interpreter *python, char *const *roots,
                                  struct stack_table *stacks, bool split_threads);
void symbolizer_free(struct symbolizer *symbolizer);

/*
 * Stores the name, file and line table of a code object under the event's id. If a part cannot be read, it
 * stores nothing.
 *
 * Returns true if it had to read the process, because BPF could not copy some part. The code object may have
 * been freed before that read, so the caller must then check that it is still alive, and call
 * symbolizer_forget_code() if it is not.
 */
bool symbolizer_learn_code(struct symbolizer *symbolizer, const struct code_event *event);

/* Removes the code with this id, if it is known. */
void symbolizer_forget_code(struct symbolizer *symbolizer, uint32_t id);

/*
 * Drops the cached pointers to frames, so call it whenever the stack table is about to free unused frames. It
 * also removes all code that was already known at the previous call. The caller must reset BPF's ids along
 * with each call, so that code which is still in use is reported again.
 */
void symbolizer_gc(struct symbolizer *symbolizer);

/*
 * Returns the event's stack, which the stack table owns, or NULL if that table is full. A position in unknown
 * code becomes an [unreadable frame], and `has_gaps` is set to whether there was one. A stack without Python
 * frames consists of a frame that names its thread.
 */
const struct stack *symbolizer_resolve(struct symbolizer *symbolizer, const struct stack_event *event,
                                       bool *has_gaps);
