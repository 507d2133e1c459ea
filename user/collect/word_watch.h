/*
 * Watches the length of a container or the slot of a variable with a hardware watchpoint, and names the line
 * that makes it grow. Only the main thread calls these functions, which take the collect lock themselves.
 */
#pragma once

#include "collect/collector.h"

/*
 * Reads the word as it is now, without bringing a page into memory. Returns false if that is not possible, or
 * if the word has lost its meaning or its process has gone.
 */
bool word_read(struct collector *collector, pid_t pid, struct watched_word word, int64_t *value);

struct word_watch;

/*
 * Arms the watchpoint. The collector must outlive the result. Returns NULL on failure and sets `error` as
 * watchpoint_arm() does. ERROR_NO_PROCESS also means that the word has lost its meaning since the scan.
 */
struct word_watch *word_watch_start(struct collector *collector, pid_t pid, struct watched_word word,
                                    GError **error);
/* Disarms the watchpoint. */
void word_watch_free(struct word_watch *watch);

/* Returns whether it will see no more stores: it has seen enough, or the word or its process has gone. */
bool word_watch_has_ended(const struct word_watch *watch);

/* The lines that have added the most items, and the second most. */
struct storing_lines {
    struct keeping_line first, second;
};

/*
 * Returns what the stores so far show, with texts that `texts` owns. Each outcome is at least
 * KEEPING_NO_STORE.
 */
struct storing_lines word_watch_result(const struct word_watch *watch, GStringChunk *texts);
