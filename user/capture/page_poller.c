#include "capture/page_poller.h"

#include "ledger/job_size.h"
#include "malloc/glibc_heap.h"
#include "proc/pagemap.h"
#include "python/pools.h"

#define READERS_MAX 4
/* A survey for a snapshot is taken again, within these limits, if the job did not hold still for it. */
#define TRIES_MAX 4
static const gint64 trying_us[] = {
    [PAGE_POLL_INTERVAL] = G_USEC_PER_SEC / 20, [PAGE_POLL_NOW] = G_USEC_PER_SEC * 8 / 10};
#define STILL_BYTES (4U << 20)
#define STILL_PARTS 256

/* How many times its own length must pass after a survey. */
static const unsigned cooldown_factors[] = {
    [PAGE_POLL_ROUTINE] = 30, [PAGE_POLL_INTERVAL] = 4, [PAGE_POLL_NOW] = 0};

/* A short watch needs several surveys too, or it can give no verdict on what only they measure. */
#define EAGER_US (60LL * G_USEC_PER_SEC)
#define EAGER_COOLDOWN_FACTOR 10
/* Continuous mode has time, and a survey with each snapshot. A job that swells may be about to be killed. */
#define CONTINUOUS_COOLDOWN_FACTOR 300
#define RSS_GROWTH_PARTS 5

/* How long a survey waits for a process that is about to run out of memory, before it is given up. */
static const gint64 timeouts_us[PAGE_POLL_NOW + 1] = {[PAGE_POLL_NOW] = G_USEC_PER_SEC};
#define HELD_OFF_COOLDOWN_FACTOR 10
#define BASELINE_TIMEOUT_US (3LL * G_USEC_PER_SEC)

struct page_poller {
    struct event_thread *events;
    struct job *job;
    const struct job_context *context;
    bool is_continuous;
    struct job_size baseline;
    struct growth_breakdown breakdown;
    gint64 polled_us; /* 0 until the baseline is taken */
    gint64 baseline_us, cost_us, weighed_us;
    gint64 retry_us;         /* the earliest for a routine survey, after one that was given up */
    uint64_t resident_bytes; /* at the last survey, with shared pages in each process */
};

/* One process, read while the drain goes on. */
struct polled_process {
    struct image *image;
    struct main_arena main_arena;
    uint32_t pool_bytes;
    struct range shim_state;
    struct residency *found;
    bool has_all_chunks;
    uint64_t resident_bytes;
    uint64_t moved_bytes; /* how far its resident size changed meanwhile */
};

/* All processes, read once. */
struct page_poll {
    struct page_poller *page_poller;
    GArray *processes;
    struct page_poll_request request;
    _Atomic bool is_held_off;
};

struct page_poller *page_poller_new(struct event_thread *events, struct job *job,
                                    const struct job_context *context, bool is_continuous)
{
    struct page_poller *page_poller = g_new(struct page_poller, 1);
    *page_poller = (struct page_poller){events, job, context, .is_continuous = is_continuous};
    return page_poller;
}

void page_poller_free(struct page_poller *page_poller)
{
    g_free(page_poller);
}

static void polled_process_clear(gpointer pointer)
{
    struct polled_process *polled = pointer;
    residency_free(polled->found);
    image_free(polled->image);
}

/* The list is made and freed while the drain is paused. */
static GArray *list_processes(const struct page_poller *page_poller)
{
    GArray *processes = g_array_new(FALSE, FALSE, sizeof(struct polled_process));
    g_array_set_clear_func(processes, polled_process_clear);
    const GPtrArray *all = job_processes(page_poller->job);
    for (guint i = 0; i < all->len; i++) {
        const struct job_process *proc = all->pdata[i];
        const struct attach_plan *plan = proc->image->plan;
        if (proc->state != IMAGE_RUNNING)
            continue;
        struct polled_process polled = {image_ref(proc->image),
                                        plan ? plan->main_arena : (struct main_arena){0}, .found = NULL};
        /* Pools that nothing reports on are left to be charged as pages. */
        if (plan && (proc->probes.shim ? shim_info(proc->probes.shim).sees_objects : plan->sites->sees_pools))
            polled.pool_bytes = plan->python.layout->frames.pool_bytes;
        if (proc->probes.shim)
            polled.shim_state = shim_info(proc->probes.shim).state;
        g_array_append_val(processes, polled);
    }
    return processes;
}

static struct page_poll *page_poll_new(struct page_poller *page_poller, gint64 timeout_us)
{
    struct page_poll *poll = g_new0(struct page_poll, 1);
    poll->page_poller = page_poller;
    poll->processes = list_processes(page_poller);
    poll->request = (struct page_poll_request){recorder_page_level(page_poller->context->recorder), 0,
                                               timeout_us, page_set_new(), page_set_new()};
    return poll;
}

static void page_poll_free(struct page_poll *poll)
{
    page_set_free(poll->request.file_pages);
    page_set_free(poll->request.other_pages);
    g_array_unref(poll->processes);
    g_free(poll);
}
DEFINE_SCOPED(page_poll)

/* While paused. NULL if the process has ended. */
static struct page_tracker *page_tracker_of(const struct page_poller *page_poller,
                                            const struct polled_process *polled)
{
    const struct job_process *proc = job_find_process(page_poller->job, polled->image->number);
    return proc && proc->state == IMAGE_RUNNING ? proc->accounts->tracker : NULL;
}

static void begin_reading(const struct page_poller *page_poller, const struct polled_process *polled)
{
    event_thread_pause(page_poller->events);
    event_thread_consume(page_poller->events);
    struct page_tracker *tracker = page_tracker_of(page_poller, polled);
    if (tracker)
        page_tracker_begin_page_poll(tracker);
    event_thread_resume(page_poller->events);
}

/* They are the profiler's doing, and no line's. */
static void leave_out_shim(GArray *pages, struct range state)
{
    guint first = 0, count = 0;
    for (guint i = 0; i < pages->len; i++) {
        uint64_t address = g_array_index(pages, struct resident_page, i).address;
        first += address < state.start;
        count += address >= state.start && address < state.end;
    }
    g_array_remove_range(pages, first, count);
}

static void read_subject(gpointer pointer, gpointer context)
{
    struct page_poll *poll = context;
    struct polled_process *polled = pointer;
    const struct process *process = polled->image->process;
    if (poll->is_held_off)
        return;
    if (poll->page_poller->polled_us)
        begin_reading(poll->page_poller, polled);
    uint64_t resident_before = process_resident_bytes(process);
    struct page_poll_request request = poll->request;
    request.pool_bytes = polled->pool_bytes;
    polled->found = pagemap_poll(process, request);
    if (!polled->found)
        return;
    leave_out_shim(polled->found->pages, polled->shim_state);
    polled->has_all_chunks = glibc_heap_poll(process, polled->main_arena, polled->found);
    pools_poll_pages(process, polled->found);
    if (polled->found->is_held_off) {
        poll->is_held_off = true;
        return;
    }
    polled->resident_bytes = process_resident_bytes(process);
    polled->moved_bytes = llabs((long long)(polled->resident_bytes - resident_before));
    if (!process_has_memory(process))
        g_clear_pointer(&polled->found, residency_free);
}

/* The eldest last: it is mostly the busiest, so its figures should be the freshest. */
static void read_all(struct page_poll *poll, bool is_urgent)
{
    GArray *processes = poll->processes;
    gint threads = (gint)MIN(g_get_num_processors(), READERS_MAX);
    GThreadPool *readers = is_urgent && processes->len > READERS_MAX
                               ? g_thread_pool_new(read_subject, poll, threads, FALSE, NULL)
                               : NULL;
    for (guint i = processes->len; i > 0; i--) {
        struct polled_process *polled = &g_array_index(processes, struct polled_process, i - 1);
        if (readers)
            g_thread_pool_push(readers, polled, NULL);
        else
            read_subject(polled, poll);
    }
    if (readers)
        g_thread_pool_free(readers, FALSE, TRUE);
}

static struct job_size apply(const struct page_poll *poll)
{
    struct page_poller *page_poller = poll->page_poller;
    g_autoptr(GHashTable) frames = page_poll_frames_new();
    g_autoptr(GArray) sizes = g_array_new(FALSE, FALSE, sizeof(struct process_size));
    g_autoptr(GPtrArray) processes = g_ptr_array_new();
    page_poller->resident_bytes = 0;
    for (guint i = 0; i < poll->processes->len; i++) {
        const struct polled_process *polled = &g_array_index(poll->processes, struct polled_process, i);
        struct page_tracker *tracker = page_tracker_of(page_poller, polled);
        if (!polled->found || !tracker)
            continue;
        page_tracker_apply_page_poll(tracker, polled->found, frames, !page_poller->polled_us);
        page_poller->resident_bytes += polled->resident_bytes;
        bool is_new = (gint64)polled->image->start.time_ns / 1000 > page_poller->baseline_us;
        g_array_append_vals(sizes, &(struct process_size){polled->found, is_new, 0}, 1);
        g_ptr_array_add(processes, job_find_process(page_poller->job, polled->image->number));
        if (!polled->has_all_chunks)
            message_queue_warn_once(
                page_poller->context->messages,
                "glibc has more free chunks than are read, so the smallest count as unexplained");
    }
    struct job_size size =
        job_size_measure(sizes, poll->request.file_pages, poll->request.other_pages, poll->request.level);
    for (guint i = 0; i < processes->len; i++)
        ((struct job_process *)processes->pdata[i])->resident_bytes =
            g_array_index(sizes, struct process_size, i).share_bytes;
    page_poller->breakdown = recorder_attribute_pages(page_poller->context->recorder);
    page_poller->polled_us = g_get_monotonic_time();
    return size;
}

bool page_poller_take_baseline(struct page_poller *page_poller, GError **error)
{
    page_poller->baseline_us = g_get_monotonic_time();
    scoped(page_poll) poll = page_poll_new(page_poller, BASELINE_TIMEOUT_US);
    read_all(poll, true);
    if (poll->is_held_off)
        return fail(error, NEAR_LIMIT_REFUSAL);
    page_poller->baseline = apply(poll);
    page_poller->cost_us = page_poller->polled_us - page_poller->baseline_us;
    return true;
}

static bool any_is_exiting(const struct job *job)
{
    const GPtrArray *processes = job_processes(job);
    for (guint i = 0; i < processes->len; i++) {
        if (((const struct job_process *)processes->pdata[i])->state == IMAGE_EXITING)
            return true;
    }
    return false;
}

static bool held_still(const GArray *processes)
{
    uint64_t total = 0, moved = 0;
    for (guint i = 0; i < processes->len; i++) {
        const struct polled_process *polled = &g_array_index(processes, struct polled_process, i);
        total += polled->resident_bytes;
        moved += polled->moved_bytes;
    }
    return moved <= MAX(total / STILL_PARTS, STILL_BYTES);
}

/* The findings of a process that has gone are on show, and the kernel's figure must match them. */
static bool stands_still(struct job_status status)
{
    return status.ending != IMAGE_RUNNING || status.has_victims;
}

/* While paused. Returns whether another try would be no better. */
static bool page_poll_once(struct page_poller *page_poller, enum page_poll_need need)
{
    event_thread_recover(page_poller->events);
    struct job_status before = job_status(page_poller->job);
    if (stands_still(before))
        return true;
    gint64 started_us = g_get_monotonic_time();
    bool began_settled = !any_is_exiting(page_poller->job);
    scoped(page_poll) poll = page_poll_new(page_poller, timeouts_us[need]);
    event_thread_resume(page_poller->events);
    read_all(poll, need == PAGE_POLL_NOW);
    event_thread_pause(page_poller->events);
    /* A block that was unmapped unseen meanwhile would leave its pages to be counted as no block's. */
    bool is_spoilt = event_thread_recover(page_poller->events) && need != PAGE_POLL_NOW;
    struct job_status after = job_status(page_poller->job);
    if (poll->is_held_off || is_spoilt)
        page_poller->retry_us =
            g_get_monotonic_time() + HELD_OFF_COOLDOWN_FACTOR * (g_get_monotonic_time() - started_us);
    if (stands_still(after) || poll->is_held_off || is_spoilt)
        return true;

    recorder_poll_pools(page_poller->context->recorder);
    struct job_size size = apply(poll);
    page_poller->cost_us = page_poller->polled_us - started_us;
    job_size_compare(&page_poller->breakdown, size, page_poller->baseline,
                     recorder_ended_memory(page_poller->context->recorder));
    /* The pages add up only over processes that stay the same. */
    page_poller->breakdown.is_unsettled = !began_settled || after.changes != before.changes;
    if (!page_poller->breakdown.is_unsettled)
        history_note_breakdown(recorder_history(page_poller->context->recorder), &page_poller->breakdown,
                               started_us * 1000);
    return !page_poller->breakdown.is_unsettled && held_still(poll->processes);
}

static bool has_rss_grown(const struct page_poller *page_poller)
{
    uint64_t bytes = 0;
    event_thread_pause(page_poller->events);
    const GPtrArray *processes = job_processes(page_poller->job);
    for (guint i = 0; i < processes->len; i++)
        bytes += process_resident_bytes(((const struct job_process *)processes->pdata[i])->image->process);
    event_thread_resume(page_poller->events);
    return bytes > page_poller->resident_bytes + page_poller->resident_bytes / RSS_GROWTH_PARTS;
}

static bool is_due(struct page_poller *page_poller, enum page_poll_need need, gint64 now_us)
{
    gint64 cooldown_us = now_us - page_poller->polled_us;
    unsigned factor = MIN(cooldown_factors[need],
                          now_us - page_poller->baseline_us < EAGER_US ? EAGER_COOLDOWN_FACTOR : G_MAXUINT);
    if (cooldown_us < factor * page_poller->cost_us ||
        (need == PAGE_POLL_ROUTINE && now_us < page_poller->retry_us))
        return false;
    if (need != PAGE_POLL_ROUTINE || !page_poller->is_continuous ||
        cooldown_us >= CONTINUOUS_COOLDOWN_FACTOR * page_poller->cost_us)
        return true;
    if (now_us - page_poller->weighed_us < EAGER_COOLDOWN_FACTOR * page_poller->cost_us)
        return false;
    page_poller->weighed_us = now_us;
    return has_rss_grown(page_poller);
}

void page_poller_poll(struct page_poller *page_poller, enum page_poll_need need)
{
    gint64 started_us = g_get_monotonic_time();
    if (!is_due(page_poller, need, started_us))
        return;
    event_thread_pause(page_poller->events);
    for (int tries = 1; !page_poll_once(page_poller, need); tries++) {
        if (tries == TRIES_MAX || g_get_monotonic_time() - started_us >= trying_us[need])
            break;
    }
    event_thread_resume(page_poller->events);
}

uint64_t page_poller_baseline_bytes(const struct page_poller *page_poller)
{
    return page_poller->baseline.bytes;
}

struct growth_breakdown page_poller_breakdown(const struct page_poller *page_poller, gint64 now_us)
{
    struct growth_breakdown breakdown = page_poller->breakdown;
    breakdown.age_seconds = (double)(now_us - page_poller->polled_us) / G_USEC_PER_SEC;
    return breakdown;
}
