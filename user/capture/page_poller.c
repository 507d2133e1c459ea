#include "capture/page_poller.h"

#include "base/duty_cycle.h"
#include "base/log.h"
#include "collect/polls/page_poll.h"
#include "python/pools.h"

#define READERS_MAX 4

/* A poll for a snapshot is repeated, within these limits, if the job's memory changed much while it was read.
 */
#define TRIES_MAX 4
#define STEADY_BYTES (4U << 20)
#define STEADY_PARTS 256

static const struct {
    struct duty_limit limit;
    gint64 retrying_us; /* no new try starts after this long */
    gint64 timeout_us;  /* how long to wait for a process that is about to run out of memory */
} needs[] = {
    [PAGE_POLL_ROUTINE] = {{.idle_ratio = 30}, 0, 0},
    [PAGE_POLL_INTERVAL] = {{.idle_ratio = 4}, G_USEC_PER_SEC / 20, 0},
    [PAGE_POLL_NOW] = {{.idle_ratio = 0}, G_USEC_PER_SEC * 8 / 10, G_USEC_PER_SEC},
};
#define BASELINE_TIMEOUT_US (3LL * G_USEC_PER_SEC)

/* Routine polls come more often at first, because a short run needs several to give a verdict on pages. */
#define EAGER_US (60LL * G_USEC_PER_SEC)
static const struct duty_limit eager_limit = {.idle_ratio = 10};

/*
 * In continuous mode each snapshot has its own poll, so routine polls are rare. They keep their usual rate
 * only while RSS has grown by a fifth since the last poll, because such a job may be about to be killed.
 */
static const struct duty_limit continuous_limit = {.idle_ratio = 300};
#define RSS_GROWTH_PARTS 5

/* While the job's RSS stays the same, a slow poll is not even made for each snapshot. */
static const struct duty_limit steady_limit = {.idle_ratio = 200, .idle_us_max = 30LL * G_USEC_PER_SEC};
#define SLOW_POLL_US 50000
#define STEADY_RSS_BYTES (1 << 20)

static const struct duty_limit after_failure_limit = {.idle_ratio = 10};

/* Even a job that sleeps has this many: the baseline, and the polls after code is injected and removed. */
#define SLEEPING_BUSY_POLLS_MAX 3

struct page_poller {
    struct collector *collector;
    bool is_continuous;
    gint64 baseline_us;
    struct duty_cycle last_poll, last_failure;
    gint64 rss_checked_us;
    uint64_t resident_bytes; /* the sum of the processes' RSS at the last poll */
    uint64_t cpu_ns;         /* the sum of their CPU time then */
    unsigned busy_polls;     /* the polls that found it changed */
};

/* The reading of all processes for one poll, which several threads may share. */
struct poll_reading {
    struct page_poll *poll;
    _Atomic bool is_near_oom;
};

struct page_poller *page_poller_new(struct collector *collector, bool is_continuous)
{
    struct page_poller page_poller = {collector, .is_continuous = is_continuous};
    return g_memdup2(&page_poller, sizeof(page_poller));
}

void page_poller_free(struct page_poller *page_poller)
{
    g_free(page_poller);
}

/* The pages of the shim's state are the profiler's doing, so no line of the target is charged for them. */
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

static void read_process(gpointer pointer, gpointer context)
{
    struct poll_reading *reading = context;
    struct polled_process *polled = pointer;
    const struct process *process = polled->image->process;
    if (reading->is_near_oom)
        return;
    page_poll_begin_process(reading->poll, polled);
    uint64_t resident_before = process_resident_bytes(process);
    struct page_poll_request request = reading->poll->request;
    request.pool_bytes = polled->pool_bytes;
    polled->found = pagemap_poll(process, request);
    if (!polled->found)
        return;
    leave_out_shim(polled->found->pages, polled->shim_state);
    polled->has_all_chunks = glibc_heap_poll(process, polled->main_arena, polled->found);
    pools_poll_pages(process, polled->found);
    if (polled->block_checks)
        block_checks_read(polled->block_checks, process);
    if (polled->found->stopped_near_oom) {
        reading->is_near_oom = true;
        return;
    }
    polled->resident_bytes = process_resident_bytes(process);
    polled->cpu_ns = process_cpu_ns(process);
    polled->moved_bytes = llabs((long long)(polled->resident_bytes - resident_before));
    if (!process_has_memory(process))
        g_clear_pointer(&polled->found, residency_free);
}

/*
 * Returns false if the reading stopped because a process is about to run out of memory. The oldest process is
 * read last: it is usually the busiest, so its figures should be the freshest.
 */
static bool read_all(struct page_poll *poll, bool is_urgent)
{
    struct poll_reading reading = {.poll = poll};
    GArray *processes = poll->processes;
    gint threads = (gint)MIN(g_get_num_processors(), READERS_MAX);
    GThreadPool *readers = is_urgent && processes->len > READERS_MAX
                               ? g_thread_pool_new(read_process, &reading, threads, FALSE, NULL)
                               : NULL;
    for (guint i = processes->len; i > 0; i--) {
        struct polled_process *polled = &g_array_index(processes, struct polled_process, i - 1);
        if (readers)
            g_thread_pool_push(readers, polled, NULL);
        else
            read_process(polled, &reading);
    }
    if (readers)
        g_thread_pool_free(readers, FALSE, TRUE);
    return !reading.is_near_oom;
}

/* Records a poll that was applied. Returns whether the job's memory stayed steady while it was read. */
static bool note_applied(struct page_poller *page_poller, const struct page_poll *poll)
{
    uint64_t total = 0, moved = 0, cpu_ns = 0;
    for (guint i = 0; i < poll->processes->len; i++) {
        const struct polled_process *polled = &g_array_index(poll->processes, struct polled_process, i);
        total += polled->found ? polled->resident_bytes : 0;
        moved += polled->moved_bytes;
        cpu_ns += polled->cpu_ns;
    }
    page_poller->resident_bytes = total;
    page_poller->busy_polls += cpu_ns != page_poller->cpu_ns;
    page_poller->cpu_ns = cpu_ns;
    page_poller->last_poll = duty_cycle_since(poll->started_us);
    log_debug("read the page tables of %u processes in %.1f ms", poll->processes->len,
              (double)page_poller->last_poll.work_us / 1000);
    return moved <= MAX(total / STEADY_PARTS, STEADY_BYTES);
}

bool page_poller_take_baseline(struct page_poller *page_poller, GError **error)
{
    scoped(page_poll) poll = page_poll_begin(page_poller->collector, BASELINE_TIMEOUT_US);
    /* No event has been handled yet, so the results cannot be frozen. */
    g_assert(poll);
    page_poller->baseline_us = poll->started_us;
    if (!read_all(poll, true))
        return fail(error, NEAR_OOM_MESSAGE);
    page_poll_apply_baseline(poll);
    note_applied(page_poller, poll);
    return true;
}

/* Returns whether another try could give a better result. */
static bool poll_once(struct page_poller *page_poller, enum page_poll_need need)
{
    scoped(page_poll) poll = page_poll_begin(page_poller->collector, needs[need].timeout_us);
    if (!poll)
        return false;
    bool is_read = read_all(poll, need == PAGE_POLL_NOW);
    enum page_poll_outcome outcome =
        is_read ? page_poll_apply(poll, need == PAGE_POLL_NOW) : PAGE_POLL_FROZEN;
    if (!is_read || outcome == PAGE_POLL_EVENTS_LOST) {
        log_info("dropped a page poll, because %s",
                 is_read ? "events were lost meanwhile" : "the job is about to run out of memory");
        page_poller->last_failure = duty_cycle_since(poll->started_us);
        return false;
    }
    return outcome != PAGE_POLL_FROZEN &&
           (!note_applied(page_poller, poll) || outcome == PAGE_POLL_UNSETTLED);
}

static bool has_rss_grown(struct page_poller *page_poller)
{
    struct duty_cycle last_check = {page_poller->rss_checked_us, page_poller->last_poll.work_us};
    if (!duty_cycle_is_due(last_check, eager_limit))
        return false;
    page_poller->rss_checked_us = g_get_monotonic_time();
    return page_poll_total_rss(page_poller->collector) >
           page_poller->resident_bytes + page_poller->resident_bytes / RSS_GROWTH_PARTS;
}

static bool is_steady(const struct page_poller *page_poller)
{
    return page_poller->last_poll.work_us >= SLOW_POLL_US &&
           g_get_monotonic_time() - page_poller->baseline_us >= EAGER_US &&
           !duty_cycle_is_due(page_poller->last_poll, steady_limit) &&
           llabs((long long)(page_poll_total_rss(page_poller->collector) - page_poller->resident_bytes)) <
               STEADY_RSS_BYTES;
}

static bool is_due(struct page_poller *page_poller, enum page_poll_need need)
{
    if (need != PAGE_POLL_NOW && is_steady(page_poller))
        return false;
    if (need != PAGE_POLL_ROUTINE)
        return duty_cycle_is_due(page_poller->last_poll, needs[need].limit);
    bool is_eager = g_get_monotonic_time() - page_poller->baseline_us < EAGER_US;
    return duty_cycle_is_due(page_poller->last_poll, is_eager ? eager_limit : needs[need].limit) &&
           duty_cycle_is_due(page_poller->last_failure, after_failure_limit) &&
           (!page_poller->is_continuous || duty_cycle_is_due(page_poller->last_poll, continuous_limit) ||
            has_rss_grown(page_poller));
}

void page_poller_poll(struct page_poller *page_poller, enum page_poll_need need)
{
    gint64 started_us = g_get_monotonic_time();
    if (!is_due(page_poller, need))
        return;
    for (int tries = 1; poll_once(page_poller, need); tries++) {
        if (tries == TRIES_MAX || g_get_monotonic_time() - started_us >= needs[need].retrying_us)
            break;
    }
}

double page_poller_seconds(const struct page_poller *page_poller)
{
    return (double)page_poller->last_poll.work_us / G_USEC_PER_SEC;
}

bool page_poller_saw_job_run(const struct page_poller *page_poller)
{
    return page_poller->busy_polls > SLEEPING_BUSY_POLLS_MAX;
}
