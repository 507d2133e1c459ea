/*
 * A thread that does writes in order, so that a pipe, a terminal or a disk that takes nothing holds up no
 * other thread. Any thread may call these functions.
 */
#pragma once

#include <stdbool.h>

#include <glib.h>

struct writer;

/* Runs on the writer's thread, and frees its context. */
typedef void writer_task(struct writer *writer, void *context);

/* The thread starts with the first task. */
struct writer *writer_new(void);
/* Only once it has no task left. A writer that is stuck is never freed. */
void writer_free(struct writer *writer);

void writer_push(struct writer *writer, writer_task *task, void *context);

/* Tasks that wait or run. */
unsigned writer_pending(struct writer *writer);

/* Returns whether no task is left. */
bool writer_wait(struct writer *writer, gint64 timeout_us);

/* For how long it has had a task and has written nothing. */
gint64 writer_stalled_us(struct writer *writer);

/* For a task. It writes all, or returns false and sets errno. */
bool writer_write(struct writer *writer, int fd, const void *data, size_t bytes);
