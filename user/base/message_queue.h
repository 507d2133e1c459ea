/*
 * Passes lines for stderr from any thread to the main thread, which prints them. Posting never waits for
 * stderr, so it is safe under the collect lock. Any thread may post or wake, and one thread takes the lines.
 */
#pragma once

#include "base/cleanup.h"

struct message_queue;

/* Returns an empty queue, which the caller owns. */
struct message_queue *message_queue_new(void);

/* Frees the queue and any lines left in it. No other thread may still use it. `messages` may be NULL. */
void message_queue_free(struct message_queue *messages);

/* Appends a line, without a newline, and makes the queue's descriptor readable. */
void message_queue_post(struct message_queue *messages, const char *format, ...) G_GNUC_PRINTF(2, 3);

/*
 * Posts "warning: " and `text`, unless an earlier warning differed from it only in its digits. So a problem
 * that every worker of a job has is reported once, and not once for each PID.
 */
void message_queue_warn_once(struct message_queue *messages, const char *text);

/* Makes the queue's descriptor readable without posting a line, to wake the main thread. */
void message_queue_wake(struct message_queue *messages);

/* Returns a descriptor to poll, which the queue owns. It becomes readable after each post or wake. */
int message_queue_fd(const struct message_queue *messages);

/*
 * Removes and returns the oldest line, which the caller frees, or returns NULL if there is none. Each call
 * resets the descriptor, so call it until it returns NULL before polling again.
 */
char *message_queue_take(struct message_queue *messages);
