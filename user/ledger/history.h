/*
 * Records how many bytes each line, each kind of memory and the whole job held over time. The verdicts are
 * computed from these timelines. Here a "line" is a blamed frame together with a kind of memory, summed over
 * all processes.
 *
 * The extremes are updated at every change, so a spike between two ticks is not lost. Not thread-safe: the
 * caller holds the collect lock. Times are on the monotonic clock.
 */
#pragma once

#include "profile/snapshot.h"

/* How often history_tick() should be called. */
#define HISTORY_TICK_MS 250
/* The most lines that can have a timeline. Beyond this, the lines with the highest peaks have one. */
#define LINE_TIMELINES_MAX 1024

struct history;

/* One line's statistics and timeline. The history owns it, and history_gc() may free it. */
struct line_history;

/* Returns an empty history, which the caller frees with history_free(). That also accepts NULL. */
struct history *history_new(void);
void history_free(struct history *history);
DEFINE_SCOPED(history)

/* Sets the moment from which the timelines count. */
void history_start(struct history *history, uint64_t now_ns);

/*
 * Returns the history of a line, and creates it if necessary. `frame` is borrowed, and is NULL for memory
 * that has no stack.
 */
struct line_history *history_line(struct history *history, const struct frame *frame, enum kind kind);

/*
 * Adds `bytes` to a line and `variance` (in bytes squared) to its sampling variance. Both are negative for a
 * release.
 *
 * `since_ns` is 0, or for pages that a page poll has just found, the earlier time at which they were touched.
 * The timeline is then corrected back to that time, but not to before the previous poll. `is_replaced` marks
 * a change that others follow at once, as in realloc, so that the timeline shows no dip.
 */
void history_change(struct history *history, struct line_history *line_history, int64_t bytes,
                    double variance, uint64_t since_ns, bool is_replaced);

/* Updates the job's own timelines from a page poll's result. Call it after each poll. */
void history_note_breakdown(struct history *history, const struct growth_breakdown *breakdown,
                            uint64_t now_ns);

/*
 * Appends a point to each timeline. It does nothing if `now_ns` is before the last tick.
 */
void history_tick(struct history *history, uint64_t now_ns);

/* Records that a sample of this weight was freed `seconds` after it was allocated. */
void line_history_note_lifetime(struct line_history *line_history, uint64_t bytes, double seconds);

/* A sampled block that is live when a snapshot is taken. */
struct live_block {
    uint64_t size;   /* its own bytes */
    uint64_t weight; /* the bytes that it represents */
    uint64_t allocated_ns;
    double replacing_share; /* see cache_turnover.h */
};

/*
 * Adds a live block to its line's statistics of block age and size. Call it once for each live block, after
 * the last tick and before history_export(), which resets those statistics.
 */
void history_note_block(const struct history *history, struct line_history *line_history,
                        struct live_block block);

/* Returns what a line holds, or 0 if there is no such line. */
uint64_t history_line_bytes(const struct history *history, const struct frame *frame, enum kind kind);

/* Returns lifetime_seconds() of the line. */
double line_history_lifetime(const struct line_history *line_history);

/* Changes the part of the line's bytes that is an estimate. */
void line_history_add_estimate(struct line_history *line_history, int64_t bytes);

/*
 * The changes between these two calls are of memory that really came or went bit by bit since `since_ns`. The
 * second call corrects the timelines accordingly.
 */
void history_start_revision(struct history *history);
void history_end_revision(struct history *history, uint64_t since_ns);

/*
 * Copies the job's timelines, and those of the lines that are large enough for a verdict, into the snapshot,
 * which owns the copies. The snapshot's sample interval must already be set.
 */
void history_export(struct history *history, struct snapshot *snapshot);

/*
 * Frees the lines that are not marked and have no timeline, and marks the frames of the others. It first
 * drops the timelines of small idle lines if there are many.
 */
void history_gc(struct history *history, struct marks *marks);
