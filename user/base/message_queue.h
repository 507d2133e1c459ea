/* Sentences for stderr, from whichever thread has something to tell to the main thread, which alone prints.
 */
#pragma once

#include "base/cleanup.h"

struct notices;

struct notices *notices_new(void);
void notices_free(struct notices *notices);

void notices_post(struct notices *notices, const char *format, ...) G_GNUC_PRINTF(2, 3);

/* Leaves out a warning that differs from an earlier one only in its numbers, as each worker's would. */
void notices_warn_once(struct notices *notices, const char *text);

/* Wakes the main thread with nothing to print. */
void notices_ring(struct notices *notices);

/* Readable from a post or a ring until notices_take has returned NULL. */
int notices_fd(const struct notices *notices);
char *notices_take(struct notices *notices);
