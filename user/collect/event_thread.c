#include "collect/event_thread.h"

#include <errno.h>
#include <poll.h>
#include <sys/eventfd.h>
#include <sys/resource.h>

#include "base/thread.h"

#define IDLE_WAIT_MS 100
#define POLL_PERIOD_US G_USEC_PER_SEC
/* A poll or an audit that comes early waits until it is no more than a tenth of this thread's time. */
#define REST_FACTOR 10
/* Many busy threads in the target would otherwise leave this one too little of a core to keep up with them.
 */
#define DRAIN_NICENESS (-10)

struct drain {
    struct kernel *kernel;
    struct recorder *recorder;
    struct job *job;
    struct ring_buffer *ring;
    int stop_fd;
    GThread *thread;

    GMutex lock; /* over the recorder, the job, the ring and all below */
    GMutex turnstile;
    size_t budget_bytes;
    uint64_t audited_losses;
    gint64 ticked_us, polled_us, poll_cost_us, audited_us, audit_cost_us;
};

/* The timelines end where the findings are frozen. */
static void tick_at(struct drain *drain, gint64 time_us)
{
    struct job_status status = job_status(drain->job);
    drain->ticked_us = time_us;
    recorder_tick(drain->recorder, 1000 * (status.ending == IMAGE_RUNNING ? time_us : status.frozen_us));
}

static gint64 tick_due_us(const struct drain *drain)
{
    return drain->ticked_us + 1000LL * HISTORY_TICK_MS;
}

/* 0 for an event that does not say. */
static gint64 time_of(const struct event *event)
{
    const struct block_event *block = (const struct block_event *)event;
    uint64_t ns = event->type == EVENT_BLOCK_ALLOCATED ? block->block.born_ns
                  : event->type == EVENT_BLOCK_FREED   ? block->freed_ns
                  : event->type == EVENT_PAGE_FAULT    ? ((const struct fault_event *)event)->time_ns
                                                       : 0;
    return (gint64)ns / 1000;
}

static int on_record(void *context, void *record, size_t bytes)
{
    struct drain *drain = context;
    const struct event *event = record;
    /* After this process has been stopped or starved, the timelines follow the events' own times. */
    if (drain->ticked_us && time_of(event) >= tick_due_us(drain) + 1000LL * HISTORY_TICK_MS)
        tick_at(drain, time_of(event));
    if (event->type >= EVENT_IMAGE_STARTED)
        job_handle(drain->job, event);
    else
        recorder_handle(drain->recorder, event);
    drain->budget_bytes -= MIN(bytes, drain->budget_bytes);
    return drain->budget_bytes ? 0 : -EAGAIN;
}

/* Takes in all that was in the ring at the call, but does not chase a target that fills it as fast. */
void drain_consume(struct drain *drain)
{
    kernel_expect_wakeup(drain->kernel);
    drain->budget_bytes = kernel_ring_bytes(drain->kernel);
    ring_buffer__consume(drain->ring);
    job_tend(drain->job);
}

static void poll_pools(struct drain *drain)
{
    gint64 start = g_get_monotonic_time();
    recorder_poll_pools(drain->recorder);
    drain->polled_us = g_get_monotonic_time();
    drain->poll_cost_us = drain->polled_us - start;
}

static bool has_unaudited_losses(const struct drain *drain)
{
    return kernel_losses(drain->kernel, KERNEL_LOST_EVENT) != drain->audited_losses;
}

static void audit(struct drain *drain)
{
    bool has_losses = has_unaudited_losses(drain);
    drain->audited_losses = kernel_losses(drain->kernel, KERNEL_LOST_EVENT);
    uint64_t drained_ns = g_get_monotonic_time() * 1000;
    drain_consume(drain);
    gint64 start = g_get_monotonic_time();
    if (has_losses)
        job_audit(drain->job);
    recorder_audit(drain->recorder, drained_ns, has_losses);
    drain->audited_us = g_get_monotonic_time();
    drain->audit_cost_us = drain->audited_us - start;
}

static void take_turn(struct drain *drain)
{
    drain_consume(drain);
    gint64 now = g_get_monotonic_time();
    if (recorder_is_crowded(drain->recorder) ||
        (recorder_wants_audit(drain->recorder) &&
         now - drain->audited_us >= REST_FACTOR * drain->audit_cost_us) ||
        (has_unaudited_losses(drain) && now - drain->audited_us >= POLL_PERIOD_US))
        audit(drain);
    gint64 rested = now - drain->polled_us;
    if (rested >= POLL_PERIOD_US ||
        (recorder_wants_poll(drain->recorder) && rested >= REST_FACTOR * drain->poll_cost_us))
        poll_pools(drain);
    if (now >= tick_due_us(drain))
        tick_at(drain, g_get_monotonic_time());
}

static gpointer run(gpointer context)
{
    struct drain *drain = context;
    thread_block_signals();
    setpriority(PRIO_PROCESS, gettid(), DRAIN_NICENESS);

    struct pollfd waits[] = {{drain->stop_fd, POLLIN, 0}, {ring_buffer__epoll_fd(drain->ring), POLLIN, 0}};
    for (int wait_ms = 0; poll(waits, G_N_ELEMENTS(waits), wait_ms), !waits[0].revents;) {
        drain_pause(drain);
        take_turn(drain);
        gint64 until_due_us = MIN(job_due_us(drain->job), tick_due_us(drain)) - g_get_monotonic_time();
        wait_ms = (int)CLAMP((until_due_us + 999) / 1000, 0, IDLE_WAIT_MS);
        drain_resume(drain);
    }
    return NULL;
}

struct drain *drain_new(struct kernel *kernel, struct recorder *recorder, struct job *job, GError **error)
{
    struct drain *drain = g_new(struct drain, 1);
    *drain = (struct drain){
        .kernel = kernel,
        .recorder = recorder,
        .job = job,
        .stop_fd = eventfd(0, EFD_CLOEXEC),
        .ring = ring_buffer__new(kernel_ring_fd(kernel), on_record, drain, NULL),
    };
    g_mutex_init(&drain->lock);
    g_mutex_init(&drain->turnstile);
    if (drain->ring && drain->stop_fd >= 0)
        return drain;
    fail(error, "cannot open the kernel's ring buffer: %s; raise the limits that `ulimit -a` shows",
         g_strerror(errno));
    drain_free(drain);
    return NULL;
}

void drain_free(struct drain *drain)
{
    if (!drain)
        return;
    if (drain->thread) {
        eventfd_write(drain->stop_fd, 1);
        g_thread_join(drain->thread);
    }
    ring_buffer__free(drain->ring);
    close_fd(&drain->stop_fd);
    g_mutex_clear(&drain->turnstile);
    g_mutex_clear(&drain->lock);
    g_free(drain);
}

void drain_start(struct drain *drain)
{
    drain->ticked_us = g_get_monotonic_time();
    drain->thread = g_thread_new("drain", run, drain);
}

/* A waiter holds the turnstile, so a busy drain thread cannot take the lock twice in a row past it. */
void drain_pause(struct drain *drain)
{
    g_mutex_lock(&drain->turnstile);
    g_mutex_lock(&drain->lock);
    g_mutex_unlock(&drain->turnstile);
}

void drain_resume(struct drain *drain)
{
    g_mutex_unlock(&drain->lock);
}

bool drain_recover(struct drain *drain)
{
    bool has_losses = has_unaudited_losses(drain);
    if (has_losses)
        audit(drain);
    drain_consume(drain);
    return has_losses;
}

void drain_catch_up(struct drain *drain, bool is_last)
{
    drain_recover(drain);
    /* Before recording stops, so that a pool which another line reopens meanwhile is still heard of. */
    poll_pools(drain);
    if (is_last)
        kernel_set_recording(drain->kernel, false);
    drain_consume(drain);
    /* Only an audit of maps that are at rest is exact. */
    if (is_last && kernel_losses(drain->kernel, KERNEL_LOST_EVENT))
        audit(drain);
    tick_at(drain, g_get_monotonic_time());
}
