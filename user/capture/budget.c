#include "capture/budget.h"

#include "base/log.h"
#include "capture/fault_tracing.h"
#include "capture/governor.h"
#include "capture/heap_poller.h"

#define CHECK_PERIOD_US (G_USEC_PER_SEC * 9 / 10)
#define BURST_CHECK_PERIOD_US (G_USEC_PER_SEC / 8)
/* At each hit the kernel goes through the links of every tracked process, so a burst has only so many. */
#define BURST_PROCESSES_MAX 16
#define BUSY_SHARE 0.05
#define HARMLESS_DELAY_SECONDS 0.25

struct budget {
    double max_slowdown;
    struct collector *collector;
    struct message_queue *messages;
    struct overhead *overhead;
    struct heap_poller *heap_poller;
    struct fault_tracing *faults; /* NULL without a limit */
    struct governor governor;
    gint64 checked_us;
    double exact_seconds, paused_seconds;
    int64_t bursts;
};

struct budget *budget_new(double max_slowdown, struct bpf_handle *bpf, struct collector *collector,
                          struct probe_timer *timer, struct message_queue *messages)
{
    struct budget budget = {max_slowdown, collector, messages, overhead_new(timer),
                            .heap_poller = heap_poller_new(collector)};
    if (max_slowdown) {
        budget.governor = governor_start(max_slowdown);
        budget.faults = fault_tracing_new(max_slowdown, bpf, collector);
    }
    return g_memdup2(&budget, sizeof(budget));
}

void budget_free(struct budget *budget)
{
    if (!budget)
        return;
    fault_tracing_free(budget->faults);
    heap_poller_free(budget->heap_poller);
    overhead_free(budget->overhead);
    g_free(budget);
}

bool budget_is_in_burst(const struct budget *budget)
{
    return budget->governor.tracking == TRACKING_BURST;
}

bool budget_allows_delay(const struct budget *budget, double seconds)
{
    const struct governor *governor = &budget->governor;
    if (seconds < HARMLESS_DELAY_SECONDS || !budget->max_slowdown || governor->tracking == TRACKING_PAUSED)
        return true;
    return governor->tracking == TRACKING_ON &&
           (!governor_needs_heap_level(governor) || governor->seconds + 2 * seconds < EXACT_SECONDS);
}

static const struct probed_process *process_at(const GArray *processes, guint index)
{
    return &g_array_index(processes, struct probed_process, index);
}

static struct governor_input describe(const GArray *processes, double seconds, double lost_share)
{
    struct governor_input input = {seconds, lost_share, GROWTH_NONE, .tracks_all_busy = true};
    for (guint i = 0; i < processes->len; i++) {
        const struct probed_process *process = process_at(processes, i);
        input.growth = MAX(input.growth, process->growth);
        input.is_tracked |= process->is_tracked;
        input.tracks_all_busy &= process->is_tracked || process->ready_share < BUSY_SHARE;
    }
    return input;
}

static int most_deserving_first(gconstpointer left, gconstpointer right)
{
    const struct probed_process *a = left, *b = right;
    if ((a->growth == GROWTH_NONE) != (b->growth == GROWTH_NONE))
        return a->growth == GROWTH_NONE ? 1 : -1;
    double first = a->growth ? a->growth_bytes : a->ready_share,
           second = b->growth ? b->growth_bytes : b->ready_share;
    return (first < second) - (first > second);
}

/* A burst is for the processes that grow. A trial is for those that are busy. */
static void start_burst(struct budget *budget, GArray *processes)
{
    g_array_sort(processes, most_deserving_first);
    guint count = 0;
    while (count < MIN(processes->len, BURST_PROCESSES_MAX) &&
           (budget->governor.is_trial ? process_at(processes, count)->ready_share >= BUSY_SHARE || !count
                                      : process_at(processes, count)->growth != GROWTH_NONE))
        count++;
    tracking_start_burst(budget->collector, processes, count);
    budget->bursts++;
    log_info("started a burst in %u processes, with %.1f s to spend", count, budget->governor.credit_seconds);
}

static void pause_tracking(struct budget *budget)
{
    double slowdown = governor_burst_slowdown(&budget->governor);
    tracking_pause(budget->collector, slowdown);
    log_info("pausing the tracking, which slowed the job by about %.2fx", slowdown);
    if (budget->exact_seconds)
        return;
    budget->exact_seconds = budget->governor.seconds;
    message_queue_post(budget->messages,
                       "note: tracking every allocation slows the job by more than %gx, so from now on it is "
                       "done in bursts when the heap grows, and heap figures are estimates; --inject or "
                       "--max-slowdown off keeps them exact",
                       budget->max_slowdown);
}

/* The levels are wanted by the time that the first EXACT_SECONDS are over. */
static bool needs_heap_levels(const struct budget *budget)
{
    return budget->max_slowdown && budget->governor.seconds >= EXACT_SECONDS / 3.0 &&
           !budget_is_in_burst(budget) &&
           (governor_needs_heap_level(&budget->governor) || fault_tracing_is_costly(budget->faults));
}

void budget_check(struct budget *budget, bool has_tmpfs_growth)
{
    if (needs_heap_levels(budget))
        heap_poller_poll(budget->heap_poller);
    gint64 now_us = g_get_monotonic_time();
    if (now_us - budget->checked_us < (budget_is_in_burst(budget) ? BURST_CHECK_PERIOD_US : CHECK_PERIOD_US))
        return;
    double seconds = budget->checked_us ? (double)(now_us - budget->checked_us) / G_USEC_PER_SEC : 0;
    budget->checked_us = now_us;
    g_autoptr(GArray) processes = tracking_list_processes(budget->collector);
    double lost_share =
        overhead_measure(budget->overhead, processes, !budget->faults || fault_tracing_is_on(budget->faults));
    if (!budget->max_slowdown)
        return;
    enum tracking before = budget->governor.tracking;
    budget->paused_seconds += before == TRACKING_PAUSED ? seconds : 0;
    governor_step(&budget->governor, describe(processes, seconds, lost_share));
    fault_tracing_check(budget->faults, budget->governor.seconds,
                        has_tmpfs_growth || heap_poller_sees_other_growth(budget->heap_poller));
    if (budget->governor.tracking == before)
        return;
    if (budget->governor.tracking == TRACKING_BURST) {
        start_burst(budget, processes);
    } else if (budget->governor.tracking == TRACKING_PAUSED) {
        pause_tracking(budget);
    } else {
        tracking_resume(budget->collector);
        log_info("tracking fits --max-slowdown again, and stays on");
    }
}

struct slowdown budget_slowdown(const struct budget *budget)
{
    return overhead_slowdown(budget->overhead);
}

void budget_describe(const struct budget *budget, struct run_info *run)
{
    run->slowdown = budget_slowdown(budget).overall;
    run->exact_seconds = budget->exact_seconds;
    run->paused_seconds = budget->paused_seconds;
    if (budget->governor.tracking == TRACKING_PAUSED)
        run->paused_seconds += (double)(g_get_monotonic_time() - budget->checked_us) / G_USEC_PER_SEC;
    run->bursts = budget->bursts;
}
