/*
 * A background thread that runs write tasks in order, so that a pipe, a terminal or a disk that accepts no
 * data blocks no other thread. Any thread may call these functions, except where a comment says otherwise.
 */
#pragma once

#include <stdbool.h>

#include <glib.h>

struct writer;

/* A task runs on the writer's thread, and must free its own context. */
typedef void writer_task(struct writer *writer, void *context);

/* Returns a writer, which the caller owns. Its thread starts when the first task is pushed. */
struct writer *writer_new(void);

/*
 * Ends the thread and frees the writer, which must have no task left. So a writer that is stuck in a write
 * must be leaked instead. `writer` may be NULL. A task must not call this function.
 */
void writer_free(struct writer *writer);

/* Queues a task, which takes ownership of `context`, and returns at once. The queue has no limit. */
void writer_push(struct writer *writer, writer_task *task, void *context);

/* Returns how many tasks are queued or running. */
unsigned writer_pending(struct writer *writer);

/* Waits until no task is left, or until the timeout. Returns whether no task is left. */
bool writer_wait(struct writer *writer, gint64 timeout_us);

/* Returns how long the writer has had work without writing a byte or finishing a task, or 0 if it is idle. */
gint64 writer_stalled_us(struct writer *writer);

/*
 * Writes all of `data`, however long that takes, and records its progress for writer_stalled_us(). Returns
 * false and sets errno if a write fails. Only a task may call it.
 */
bool writer_write(struct writer *writer, int fd, const void *data, size_t bytes);
