/*
 * Keeps events in order while another thread unwinds native stacks.
 *
 * An allocation cannot be recorded before its stack is unwound, and no later event may overtake it: the next
 * one could be the block's free. So events wait here, and the ring buffer stays empty even while the unwinder
 * loads a large file. The caller holds the collect lock, except in backlog_new() and backlog_free().
 */
#pragma once

#include "collect/native/unwinder.h"

/* The most that waiting events may take, apart from their copies of native stacks. */
#define BACKLOG_EVENT_BYTES_MAX (32U << 20)
/* The most that those copies may take. Past this, an allocation is recorded with "[native frames lost]". */
#define BACKLOG_STACK_BYTES_MAX (128U << 20)

/* `trace` is NULL unless the event is an allocation with a native stack. Both are valid only during the call.
 */
typedef void backlog_handler(void *context, const struct event_header *event,
                             const struct native_trace *trace);

struct backlog;

/* Never returns NULL. The unwinder must outlive the backlog. */
struct backlog *backlog_new(struct unwinder *unwinder, backlog_handler *handler, void *context);
/* Drops the events that still wait. */
void backlog_free(struct backlog *backlog);

/* Hands the event to the handler at once if no event waits, and otherwise keeps a copy. */
void backlog_add(struct backlog *backlog, const struct event_header *event, size_t bytes);

/* Asks for the event's stack to be unwound, and keeps its allocation until then. `image` and `map` are those
 * of its process, or NULL if the process is unknown. */
void backlog_add_native(struct backlog *backlog, const struct native_event *event, size_t bytes,
                        const struct image *image, struct code_map *map);

/* Hands over the waiting events, up to the first whose stack has not been unwound yet. */
void backlog_flush(struct backlog *backlog);

/* Returns whether the caller should stop adding events for now. */
bool backlog_is_full(const struct backlog *backlog);

/* Returns how long the oldest event has waited, or 0 if none waits. */
gint64 backlog_age_us(const struct backlog *backlog);

/* backlog_has_passed() is true once all events that were added before backlog_end() have been handed over. */
uint64_t backlog_end(const struct backlog *backlog);
bool backlog_has_passed(const struct backlog *backlog, uint64_t end);
