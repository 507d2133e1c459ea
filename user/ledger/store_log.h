/*
 * Works out which line makes a container longer, from the lengths that it had after each store. For a
 * variable, each new value counts as one item.
 *
 * A line that adds items is not at fault if another line soon removes them again. So each removal cancels the
 * newest additions that are left, and only the additions that survive count. The caller holds the collect
 * lock.
 */
#pragma once

#include "profile/keeping_line.h"

struct store_log;

/* Never returns NULL. `value` is the word's value just before the watchpoint was armed. */
struct store_log *store_log_new(enum word_meaning meaning, int64_t value);
void store_log_free(struct store_log *log);
DEFINE_SCOPED(store_log)

/*
 * Records that the line `frame` has stored this word. Returns false, and records nothing from then on, if the
 * length has fallen under half of the first one: the container was then cleared, or freed and its address
 * reused.
 */
bool store_log_add(struct store_log *log, const struct frame *frame, uint64_t word);

/*
 * These are for a watchpoint that traps before the store. The word that one store finds is the value of the
 * store before it, so store_log_begin() adds that one, and returns as store_log_add() does.
 * store_log_finish() adds the latest store, given the word as it is now.
 */
bool store_log_begin(struct store_log *log, const struct frame *frame, uint64_t old_word);
void store_log_finish(struct store_log *log, uint64_t word);

/* Returns how many stores have begun. */
uint32_t store_log_begun(const struct store_log *log);

struct store_culprit {
    const struct frame *frame; /* the line with the most surviving items; NULL if no item has survived */
    double share;              /* its part of the surviving items, from 0 to 1 */
};

/*
 * Leaves out the line `except`, which may be NULL. Only additions from the first half of the log count,
 * because a later one may yet be cancelled.
 */
struct store_culprit store_log_culprit(const struct store_log *log, const struct frame *except);

/* Marks the frames that the log refers to. */
void store_log_mark(const struct store_log *log, struct marks *marks);
