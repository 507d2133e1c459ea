#include "collect/native/backlog.h"

#include <string.h>

struct waiting_event {
    struct unwind_request *request; /* NULL unless its native stack is being unwound */
    size_t event_bytes, stack_bytes;
    gint64 added_us;
    uint64_t event[];
};

struct backlog {
    struct unwinder *unwinder;
    backlog_handler *handler;
    void *context;
    GQueue waiting;
    size_t event_bytes, stack_bytes;
    uint64_t handled; /* how many events have left the queue */
};

struct backlog *backlog_new(struct unwinder *unwinder, backlog_handler *handler, void *context)
{
    struct backlog backlog = {unwinder, handler, context, .waiting = G_QUEUE_INIT};
    return g_memdup2(&backlog, sizeof(backlog));
}

static void waiting_event_free(gpointer pointer)
{
    struct waiting_event *waiting = pointer;
    unwind_request_free(waiting->request);
    g_free(waiting);
}

void backlog_free(struct backlog *backlog)
{
    if (backlog)
        g_queue_clear_full(&backlog->waiting, waiting_event_free);
    g_free(backlog);
}

static void push(struct backlog *backlog, const struct event_header *event, size_t bytes,
                 struct unwind_request *request, size_t stack_bytes)
{
    struct waiting_event *waiting = g_malloc(sizeof(*waiting) + bytes);
    *waiting = (struct waiting_event){request, sizeof(*waiting) + bytes, stack_bytes, g_get_monotonic_time()};
    memcpy(waiting->event, event, bytes);
    backlog->event_bytes += waiting->event_bytes;
    backlog->stack_bytes += stack_bytes;
    g_queue_push_tail(&backlog->waiting, waiting);
}

void backlog_add(struct backlog *backlog, const struct event_header *event, size_t bytes)
{
    if (backlog->waiting.length)
        push(backlog, event, bytes, NULL, 0);
    else
        backlog->handler(backlog->context, event, NULL);
}

void backlog_add_native(struct backlog *backlog, const struct native_event *event, size_t bytes,
                        const struct image *image, struct code_map *map)
{
    const struct event_header *allocation = &event->allocation.block.head;
    if (map && image->plan && backlog->stack_bytes + bytes <= BACKLOG_STACK_BYTES_MAX)
        push(backlog, allocation, sizeof(event->allocation),
             unwinder_submit(backlog->unwinder, event, bytes, image, map), bytes);
    else
        backlog_add(backlog, allocation, sizeof(event->allocation));
}

void backlog_flush(struct backlog *backlog)
{
    for (struct waiting_event *waiting; (waiting = g_queue_peek_head(&backlog->waiting));) {
        const struct native_trace *trace = waiting->request ? unwind_request_result(waiting->request) : NULL;
        if (waiting->request && !trace)
            return;
        backlog->handler(backlog->context, (const struct event_header *)waiting->event, trace);
        backlog->event_bytes -= waiting->event_bytes;
        backlog->stack_bytes -= waiting->stack_bytes;
        backlog->handled++;
        waiting_event_free(g_queue_pop_head(&backlog->waiting));
    }
    g_assert(!backlog->event_bytes && !backlog->stack_bytes);
}

bool backlog_is_full(const struct backlog *backlog)
{
    return backlog->event_bytes >= BACKLOG_EVENT_BYTES_MAX;
}

gint64 backlog_age_us(const struct backlog *backlog)
{
    const GList *oldest = backlog->waiting.head;
    return oldest ? g_get_monotonic_time() - ((const struct waiting_event *)oldest->data)->added_us : 0;
}

uint64_t backlog_end(const struct backlog *backlog)
{
    return backlog->handled + backlog->waiting.length;
}

bool backlog_has_passed(const struct backlog *backlog, uint64_t end)
{
    return backlog->handled >= end;
}
