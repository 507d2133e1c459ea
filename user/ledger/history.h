/* What each line, and the job, held over time. A line is a blamed frame and a kind, in all processes. */
#pragma once

#include "profile/snapshot.h"

#define HISTORY_TICK_MS 250
/* Past this many, only the largest have a timeline. */
#define LINES_FOLLOWED_MAX 1024

struct history;

/* One line's part of the history. It lives until a tidying finds it unmarked. */
struct line_history;

struct history *history_new(void);
void history_free(struct history *history);
DEFINE_SCOPED(history)

/* The moment that times count from. All are on the monotonic clock. */
void history_start(struct history *history, uint64_t now_ns);

struct line_history *history_line(struct history *history, const struct frame *frame, enum kind kind);

/*
 * `since_ns` is 0, unless the bytes are pages that came a while before a survey found them. A release that
 * `is_replaced` at once makes no dip.
 */
void history_change(struct history *history, struct line_history *line_history, int64_t bytes,
                    double variance, uint64_t since_ns, bool is_replaced);

/* To be called at the end of each survey. */
void history_note_breakdown(struct history *history, const struct growth_breakdown *breakdown,
                            uint64_t now_ns);

/* Ends a point of each timeline. */
void history_tick(struct history *history, uint64_t now_ns);

/* A block has been freed after this long. */
void line_history_note_life(struct line_history *line_history, uint64_t bytes, double seconds);

struct live_block {
    uint64_t size, weight, allocated_ns;
    double replacing_share;
};

/* To be called for each, between the last tick and history_export. */
void history_note_block(const struct history *history, struct line_history *line_history,
                        struct live_block block);

/* Its frees are no longer seen. The timeline ends here, or it would seem to level off. A change resumes it.
 */
void line_history_pause(struct line_history *line_history);

/* Copies the timelines into a snapshot whose sample interval is set. */
void history_export(struct history *history, struct snapshot *snapshot);

/* Forgets the lines that are not marked and have no timeline, and marks the frames of the rest. */
void history_gc(struct history *history, struct marks *marks);
