#include "collect/event_thread.h"

#include <errno.h>
#include <poll.h>
#include <sys/eventfd.h>
#include <sys/resource.h>

#include "base/thread.h"

#define IDLE_WAIT_MS 100
#define POLL_PERIOD_US G_USEC_PER_SEC
/* A poll or an audit that comes early waits until it is no more than a tenth of this thread's time. */
#define COOLDOWN_FACTOR 10
/* Many busy threads in the target would otherwise leave this one too little of a core to keep up with them.
 */
#define EVENT_THREAD_NICENESS (-10)

struct event_thread {
    struct bpf_handle *bpf;
    struct recorder *recorder;
    struct job *job;
    struct ring_buffer *ring;
    int stop_fd;
    GThread *thread;

    GMutex lock; /* over the recorder, the job, the ring and all below */
    GMutex turnstile;
    size_t budget_bytes;
    uint64_t resynced_losses;
    gint64 ticked_us, polled_us, poll_cost_us, resynced_us, resync_cost_us;
};

/* The timelines end where the findings are frozen. */
static void tick_at(struct event_thread *events, gint64 time_us)
{
    struct job_status status = job_status(events->job);
    events->ticked_us = time_us;
    recorder_tick(events->recorder, 1000 * (status.ending == IMAGE_RUNNING ? time_us : status.frozen_us));
}

static gint64 tick_due_us(const struct event_thread *events)
{
    return events->ticked_us + 1000LL * HISTORY_TICK_MS;
}

/* 0 for an event that does not say. */
static gint64 time_of(const struct event *event)
{
    const struct block_event *block = (const struct block_event *)event;
    uint64_t ns = event->type == EVENT_BLOCK_ALLOCATED ? block->block.allocated_ns
                  : event->type == EVENT_BLOCK_FREED   ? block->freed_ns
                  : event->type == EVENT_PAGE_FAULT    ? ((const struct fault_event *)event)->time_ns
                                                       : 0;
    return (gint64)ns / 1000;
}

static int on_record(void *context, void *record, size_t bytes)
{
    struct event_thread *events = context;
    const struct event *event = record;
    /* After this process has been stopped or starved, the timelines follow the events' own times. */
    if (events->ticked_us && time_of(event) >= tick_due_us(events) + 1000LL * HISTORY_TICK_MS)
        tick_at(events, time_of(event));
    if (event->type >= EVENT_IMAGE_STARTED)
        job_handle(events->job, event);
    else
        recorder_handle(events->recorder, event);
    events->budget_bytes -= MIN(bytes, events->budget_bytes);
    return events->budget_bytes ? 0 : -EAGAIN;
}

/* Takes in all that was in the ring at the call, but does not chase a target that fills it as fast. */
void event_thread_consume(struct event_thread *events)
{
    bpf_handle_expect_wakeup(events->bpf);
    events->budget_bytes = bpf_handle_ring_bytes(events->bpf);
    ring_buffer__consume(events->ring);
    job_poll(events->job);
}

static void poll_pools(struct event_thread *events)
{
    gint64 start = g_get_monotonic_time();
    recorder_poll_pools(events->recorder);
    events->polled_us = g_get_monotonic_time();
    events->poll_cost_us = events->polled_us - start;
}

static bool has_unresynced_losses(const struct event_thread *events)
{
    return bpf_handle_losses(events->bpf, KERNEL_LOST_EVENT) != events->resynced_losses;
}

static void resync(struct event_thread *events)
{
    bool has_losses = has_unresynced_losses(events);
    events->resynced_losses = bpf_handle_losses(events->bpf, KERNEL_LOST_EVENT);
    uint64_t consumed_ns = g_get_monotonic_time() * 1000;
    event_thread_consume(events);
    gint64 start = g_get_monotonic_time();
    if (has_losses)
        job_resync(events->job);
    recorder_resync(events->recorder, consumed_ns, has_losses);
    events->resynced_us = g_get_monotonic_time();
    events->resync_cost_us = events->resynced_us - start;
}

static void take_turn(struct event_thread *events)
{
    event_thread_consume(events);
    gint64 now = g_get_monotonic_time();
    if (recorder_is_nearly_full(events->recorder) ||
        (recorder_wants_resync(events->recorder) &&
         now - events->resynced_us >= COOLDOWN_FACTOR * events->resync_cost_us) ||
        (has_unresynced_losses(events) && now - events->resynced_us >= POLL_PERIOD_US))
        resync(events);
    gint64 idle_us = now - events->polled_us;
    if (idle_us >= POLL_PERIOD_US ||
        (recorder_wants_poll(events->recorder) && idle_us >= COOLDOWN_FACTOR * events->poll_cost_us))
        poll_pools(events);
    if (now >= tick_due_us(events))
        tick_at(events, g_get_monotonic_time());
}

static gpointer run(gpointer context)
{
    struct event_thread *events = context;
    thread_block_signals();
    setpriority(PRIO_PROCESS, gettid(), EVENT_THREAD_NICENESS);

    struct pollfd waits[] = {{events->stop_fd, POLLIN, 0}, {ring_buffer__epoll_fd(events->ring), POLLIN, 0}};
    for (int wait_ms = 0; poll(waits, G_N_ELEMENTS(waits), wait_ms), !waits[0].revents;) {
        event_thread_pause(events);
        take_turn(events);
        gint64 until_due_us = MIN(job_due_us(events->job), tick_due_us(events)) - g_get_monotonic_time();
        wait_ms = (int)CLAMP((until_due_us + 999) / 1000, 0, IDLE_WAIT_MS);
        event_thread_resume(events);
    }
    return NULL;
}

struct event_thread *event_thread_new(struct bpf_handle *bpf, struct recorder *recorder, struct job *job,
                                      GError **error)
{
    struct event_thread *events = g_new(struct event_thread, 1);
    *events = (struct event_thread){
        .bpf = bpf,
        .recorder = recorder,
        .job = job,
        .stop_fd = eventfd(0, EFD_CLOEXEC),
        .ring = ring_buffer__new(bpf_handle_ring_fd(bpf), on_record, events, NULL),
    };
    g_mutex_init(&events->lock);
    g_mutex_init(&events->turnstile);
    if (events->ring && events->stop_fd >= 0)
        return events;
    fail(error, "cannot open the kernel's ring buffer: %s; raise the limits that `ulimit -a` shows",
         g_strerror(errno));
    event_thread_free(events);
    return NULL;
}

void event_thread_free(struct event_thread *events)
{
    if (!events)
        return;
    if (events->thread) {
        eventfd_write(events->stop_fd, 1);
        g_thread_join(events->thread);
    }
    ring_buffer__free(events->ring);
    close_fd(&events->stop_fd);
    g_mutex_clear(&events->turnstile);
    g_mutex_clear(&events->lock);
    g_free(events);
}

void event_thread_start(struct event_thread *events)
{
    events->ticked_us = g_get_monotonic_time();
    events->thread = g_thread_new("drain", run, events);
}

/* A waiter holds the turnstile, so a busy drain thread cannot take the lock twice in a row past it. */
void event_thread_pause(struct event_thread *events)
{
    g_mutex_lock(&events->turnstile);
    g_mutex_lock(&events->lock);
    g_mutex_unlock(&events->turnstile);
}

void event_thread_resume(struct event_thread *events)
{
    g_mutex_unlock(&events->lock);
}

bool event_thread_recover(struct event_thread *events)
{
    bool has_losses = has_unresynced_losses(events);
    if (has_losses)
        resync(events);
    event_thread_consume(events);
    return has_losses;
}

void event_thread_catch_up(struct event_thread *events, bool is_last)
{
    event_thread_recover(events);
    /* Before recording stops, so that a pool which another line reopens meanwhile is still heard of. */
    poll_pools(events);
    if (is_last)
        bpf_handle_set_recording(events->bpf, false);
    event_thread_consume(events);
    /* Only an audit of maps that are at rest is exact. */
    if (is_last && bpf_handle_losses(events->bpf, KERNEL_LOST_EVENT))
        resync(events);
    tick_at(events, g_get_monotonic_time());
}
