/* Sentences for stderr, from whichever thread has something to tell to the main thread, which alone prints.
 */
#pragma once

#include "base/cleanup.h"

struct message_queue;

struct message_queue *message_queue_new(void);
void message_queue_free(struct message_queue *messages);

void message_queue_post(struct message_queue *messages, const char *format, ...) G_GNUC_PRINTF(2, 3);

/* Leaves out a warning that differs from an earlier one only in its numbers, as each worker's would. */
void message_queue_warn_once(struct message_queue *messages, const char *text);

/* Wakes the main thread with nothing to print. */
void message_queue_wake(struct message_queue *messages);

/* Readable from a post or a ring until message_queue_take has returned NULL. */
int message_queue_fd(const struct message_queue *messages);
char *message_queue_take(struct message_queue *messages);
