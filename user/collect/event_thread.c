#include "collect/event_thread.h"

#include <errno.h>
#include <poll.h>
#include <sys/eventfd.h>

#include "base/log.h"
#include "base/thread_priority.h"
#include "collect/lock.h"
#include "collect/native/backlog.h"
#include "collect/polls/pool_poll.h"
#include "collect/resync.h"
#include "collect/thinning.h"

#define IDLE_WAIT_MS 100
#define UNWINDER_WAIT_US 10000
#define TICK_US (1000LL * HISTORY_TICK_MS)

/* Pool polls and resyncs run once a second when needed. They run sooner only within a tenth of the time. */
static const struct duty_limit routine_limit = {.idle_us_min = G_USEC_PER_SEC};
static const struct duty_limit early_limit = {.idle_ratio = 10};

struct event_thread {
    const struct job_context *context;
    struct job *job;
    int stop_fd;
    GThread *thread;

    /* Under the collect lock. */
    struct ring_buffer *ring;
    struct backlog *backlog; /* NULL without --native */
    size_t budget_bytes;     /* what the current read of the ring buffer may still take */
    uint64_t resynced_losses;
    gint64 ticked_us;
    struct duty_cycle pool_poll, resync;
};

/* Adds a point to the timelines. They end at the moment when the results were frozen. */
static void tick_at(struct event_thread *events, gint64 time_us)
{
    struct job_status status = job_status(events->job);
    events->ticked_us = time_us;
    recorder_tick(events->context->recorder,
                  1000 * (status.ending == IMAGE_RUNNING ? time_us : status.frozen_us));
}

/* Returns 0 for an event that carries no time. */
static gint64 time_of(const struct event_header *event)
{
    const struct block_event *block = (const struct block_event *)event;
    uint64_t ns = event->type == EVENT_BLOCK_ALLOCATED ? block->block.allocated_ns
                  : event->type == EVENT_BLOCK_FREED   ? block->freed_ns
                  : event->type == EVENT_PAGE_FAULT    ? ((const struct fault_event *)event)->time_ns
                                                       : 0;
    return (gint64)ns / 1000;
}

static void handle(void *context, const struct event_header *event, const struct native_trace *trace)
{
    struct event_thread *events = context;
    /* After the profiler has been stopped or starved, the timelines follow the events' own times. */
    if (events->ticked_us && time_of(event) >= events->ticked_us + 2 * TICK_US)
        tick_at(events, time_of(event));
    if (event->type >= EVENT_IMAGE_STARTED)
        job_handle(events->job, event);
    else
        recorder_handle(events->context->recorder, event, trace);
}

static bool has_room(const struct event_thread *events)
{
    return !events->backlog || !backlog_is_full(events->backlog);
}

static int on_record(void *context, void *record, size_t bytes)
{
    struct event_thread *events = context;
    const struct event_header *event = record;
    /* This comes before the backlog, where an event can wait for seconds. The attach thread tells the shims.
     */
    if (recorder_thin_if_busy(events->context->recorder, event))
        eventfd_write(job_work_fd(events->job), 1);
    if (event->type == EVENT_NATIVE_STACK) {
        const struct job_process *proc = job_find_process(events->job, event->image);
        backlog_add_native(events->backlog, record, bytes, proc ? proc->image : NULL,
                           proc ? proc->code_map : NULL);
    } else if (events->backlog) {
        backlog_add(events->backlog, event, bytes);
    } else {
        handle(events, event, NULL);
    }
    events->budget_bytes -= MIN(bytes, events->budget_bytes);
    return events->budget_bytes && has_room(events) ? 0 : -EAGAIN;
}

/*
 * Reads all that was in the ring buffer at the call, but does not chase a target that refills it as fast.
 * Returns false if a full backlog cut the read short.
 */
static bool read_ring(struct event_thread *events)
{
    assert_collect_locked();
    if (events->backlog)
        backlog_flush(events->backlog);
    if (!has_room(events))
        return false;
    bpf_handle_expect_wakeup(events->context->bpf);
    events->budget_bytes = bpf_handle_ring_bytes(events->context->bpf);
    ring_buffer__consume(events->ring);
    return has_room(events);
}

static void wait_for_unwinder(const struct event_thread *events)
{
    COLLECT_UNLOCKED();
    unwinder_wait(events->context->unwinder, UNWINDER_WAIT_US);
}

void event_thread_consume(struct event_thread *events)
{
    while (!read_ring(events))
        wait_for_unwinder(events);
    if (!events->backlog)
        return;
    for (uint64_t end = backlog_end(events->backlog); !backlog_has_passed(events->backlog, end);) {
        wait_for_unwinder(events);
        read_ring(events);
    }
}

static void poll_pools(struct event_thread *events)
{
    gint64 started_us = g_get_monotonic_time();
    recorder_poll_pools(events->context->recorder);
    events->pool_poll = duty_cycle_since(started_us);
}

static uint64_t lost_events(const struct event_thread *events)
{
    return bpf_handle_losses(events->context->bpf, KERNEL_LOST_EVENT);
}

static void resync(struct event_thread *events)
{
    uint64_t losses = lost_events(events), consumed_ns = g_get_monotonic_time() * 1000;
    event_thread_consume(events);
    /* Another thread may have made up for the same losses while the lock was released. */
    bool has_losses = losses > events->resynced_losses;
    events->resynced_losses = MAX(events->resynced_losses, losses);
    gint64 started_us = g_get_monotonic_time();
    if (has_losses)
        job_resync(events->job);
    recorder_resync(events->context->recorder, consumed_ns, has_losses);
    events->resync = duty_cycle_since(started_us);
    log_detail(has_losses ? LOG_LEVEL_INFO : LOG_LEVEL_DEBUG,
               "rebuilt the ledger from the BPF maps in %.1f ms; %" G_GUINT64_FORMAT " events lost so far",
               (double)events->resync.work_us / 1000, losses);
}

static bool is_resync_due(const struct event_thread *events)
{
    const struct recorder *recorder = events->context->recorder;
    return recorder_is_nearly_full(recorder) ||
           (recorder_wants_resync(recorder) && duty_cycle_is_due(events->resync, early_limit)) ||
           (lost_events(events) != events->resynced_losses &&
            duty_cycle_is_due(events->resync, routine_limit));
}

/* Returns how many milliseconds the thread may wait before the next round. */
static int run_round(struct event_thread *events)
{
    read_ring(events);
    /* While the unwinder loads a large file, the ledger is out of date, and must not be taken for the
     * present.
     */
    if (events->backlog && backlog_age_us(events->backlog) >= TICK_US)
        return IDLE_WAIT_MS;
    if (is_resync_due(events))
        resync(events);
    if (duty_cycle_is_due(events->pool_poll, routine_limit) ||
        (recorder_wants_pool_poll(events->context->recorder) &&
         duty_cycle_is_due(events->pool_poll, early_limit)))
        poll_pools(events);
    gint64 now_us = g_get_monotonic_time();
    if (now_us >= events->ticked_us + TICK_US)
        tick_at(events, now_us);
    return (int)MIN((events->ticked_us + TICK_US - now_us + 999) / 1000, IDLE_WAIT_MS);
}

static gpointer run(gpointer context)
{
    struct event_thread *events = context;
    struct unwinder *unwinder = events->context->unwinder;
    thread_raise_priority();
    enum {
        STOP,
        RING,
        UNWOUND
    };
    struct pollfd waits[] = {[STOP] = {events->stop_fd, POLLIN, 0},
                             [RING] = {-1, POLLIN, 0},
                             [UNWOUND] = {unwinder ? unwinder_idle_fd(unwinder) : -1, POLLIN, 0}};
    while (!waits[STOP].revents) {
        int wait_ms;
        {
            COLLECT_LOCKED();
            wait_ms = run_round(events);
            waits[RING].fd = has_room(events) ? ring_buffer__epoll_fd(events->ring) : -1;
        }
        poll(waits, G_N_ELEMENTS(waits), wait_ms);
        if (waits[UNWOUND].revents)
            eventfd_read(waits[UNWOUND].fd, &(eventfd_t){0});
    }
    return NULL;
}

struct event_thread *event_thread_new(struct job *job, GError **error)
{
    struct event_thread *events = g_new0(struct event_thread, 1);
    events->context = job_context(job);
    events->job = job;
    if (events->context->unwinder)
        events->backlog = backlog_new(events->context->unwinder, handle, events);
    events->stop_fd = eventfd(0, EFD_CLOEXEC);
    events->ring = ring_buffer__new(bpf_handle_ring_fd(events->context->bpf), on_record, events, NULL);
    if (events->ring && events->stop_fd >= 0)
        return events;
    fail(error, "cannot open the kernel's ring buffer: %s; raise the limits that `ulimit -a` shows",
         g_strerror(errno));
    event_thread_free(events);
    return NULL;
}

void event_thread_start(struct event_thread *events)
{
    events->ticked_us = g_get_monotonic_time();
    events->thread = g_thread_new("events", run, events);
}

void event_thread_free(struct event_thread *events)
{
    if (!events)
        return;
    if (events->thread) {
        eventfd_write(events->stop_fd, 1);
        g_thread_join(events->thread);
    }
    backlog_free(events->backlog);
    ring_buffer__free(events->ring);
    close_fd(&events->stop_fd);
    g_free(events);
}

bool event_thread_recover(struct event_thread *events)
{
    bool has_losses = lost_events(events) != events->resynced_losses;
    if (has_losses)
        resync(events);
    event_thread_consume(events);
    return has_losses;
}

void event_thread_catch_up(struct event_thread *events, bool is_last)
{
    event_thread_recover(events);
    /* Before the recording stops, so that an event still reports a pool that another line reopens meanwhile.
     */
    poll_pools(events);
    if (is_last)
        bpf_handle_set_recording(events->context->bpf, false);
    event_thread_consume(events);
    /* A resync is exact only when the maps have stopped changing. */
    if (is_last && lost_events(events))
        resync(events);
    tick_at(events, g_get_monotonic_time());
}
