#include "capture/overhead.h"

#include "probe/probe_cost.h"

/* A process that mostly waits is not slowed, however its little time divides. */
#define FELT_SHARE_OF_TIME 0.01
/* Past this, the time left over is smaller than the error in the cost. */
#define ESTIMATE_MAX 20.0

/* A hit also leaves the caches and predictors cold for the target. Fitted to scripts/benchmark.py. */
#define COST_PER_DIRECT_SECOND 1.08
/* Time in the kernel is taken for the probes' within these multiples of their timed cost. */
#define KERNEL_TIME_LEAST 0.8
#define KERNEL_TIME_TRUSTED 1.5
#define KERNEL_TIME_IGNORED 2.0

struct overhead {
    struct overhead_settings settings;
    struct event_thread *events;
    struct job *job;
    struct page_poller *page_poller;
    const struct job_context *context;
    struct probe_timer *timer;
    struct slowdown slowdown;
    double highest_hit_seconds;
};

struct overhead *overhead_new(struct overhead_settings settings, struct event_thread *events, struct job *job,
                              struct page_poller *page_poller, const struct job_context *context)
{
    struct overhead *overhead = g_new(struct overhead, 1);
    *overhead = (struct overhead){
        settings, events, job, page_poller, context, .timer = probe_timer_new(context->bpf, context->attach)};
    return overhead;
}

void overhead_free(struct overhead *overhead)
{
    if (!overhead)
        return;
    probe_timer_free(overhead->timer);
    g_free(overhead);
}

struct probed_set {
    unsigned count;
    pid_t oldest;
};

static struct probed_set count_probed(const struct job *job)
{
    struct probed_set probed = {0};
    const GPtrArray *processes = job_processes(job);
    for (guint i = 0; i < processes->len; i++) {
        const struct job_process *proc = processes->pdata[i];
        /* Each gate has a site to itself. */
        if (proc->probes.hot && !(proc->probes.shim && probed.count) && !probed.count++)
            probed.oldest = proc->probes.thread;
    }
    return probed;
}

/*
 * A ratio magnifies any error in a cost that is most of the time. So a process that has about as much time in
 * the kernel as its hits explain, and thus little of its own, is judged by that time, which is exact.
 */
static double slowdown_of(struct usage usage)
{
    if (usage.cpu_seconds <= 0 || usage.hit_seconds <= 0)
        return 1;
    double multiple = MAX(usage.kernel_seconds / usage.hit_seconds, KERNEL_TIME_LEAST);
    double doubt =
        CLAMP((multiple - KERNEL_TIME_TRUSTED) / (KERNEL_TIME_IGNORED - KERNEL_TIME_TRUSTED), 0, 1);
    double cost = usage.hit_seconds * (doubt + (1 - doubt) * multiple) * COST_PER_DIRECT_SECOND;
    return usage.cpu_seconds / MAX(usage.cpu_seconds - cost, usage.cpu_seconds / ESTIMATE_MAX);
}

/* Interrupts are off while a trap crosses into the kernel and back, so that time is counted as the user's. */
static struct usage usage_between(const struct overhead_sample *before, const struct overhead_sample *now,
                                  const struct probe_costs *costs)
{
    double faults = now->cpu.page_faults - before->cpu.page_faults;
    struct usage usage = {
        .cpu_seconds = now->cpu.total_seconds - before->cpu.total_seconds,
        .kernel_seconds = now->cpu.kernel_seconds - before->cpu.kernel_seconds -
                          faults * (costs->fault_seconds - costs->crossing_seconds),
    };
    for (enum probe_counter counter = 0; counter < PROBE_COUNTERS; counter++) {
        double count = (double)(now->counters[counter] - before->counters[counter]);
        usage.hit_seconds += count * costs->seconds[counter];
        usage.kernel_seconds +=
            counter == COUNTER_WALK_NS || counter == COUNTER_PASSES ? 0 : count * costs->crossing_seconds;
    }
    return usage;
}

struct reading {
    double hit_seconds, slowdown;
};

static struct reading take_sample(const struct overhead *overhead, struct job_process *proc,
                                  const struct probe_costs *costs)
{
    struct overhead_sample *sample = &proc->sample, before = *sample;
    sample->read_us = g_get_monotonic_time();
    sample->cpu = process_cpu_time(proc->image->process);
    for (enum probe_counter counter = 0; counter < PROBE_COUNTERS; counter++)
        sample->counters[counter] = bpf_handle_counter(overhead->context->bpf, proc->image->slot, counter);
    struct usage usage = usage_between(&before, sample, costs);
    if (!before.read_us || usage.cpu_seconds < 0)
        return (struct reading){0, 1};
    sample->overall.cpu_seconds += usage.cpu_seconds;
    sample->overall.kernel_seconds += usage.kernel_seconds;
    sample->overall.hit_seconds += usage.hit_seconds;

    double passed = (double)(sample->read_us - before.read_us) / G_USEC_PER_SEC;
    double slowdown = usage.hit_seconds >= FELT_SHARE_OF_TIME * passed ? slowdown_of(usage) : 1;
    bool is_over = overhead->settings.limit && slowdown > overhead->settings.limit;
    sample->seconds_over_limit = MAX(sample->seconds_over_limit + (is_over ? passed : -passed), 0);
    return (struct reading){usage.hit_seconds, slowdown};
}

static bool is_overdue(const struct job_process *proc)
{
    return proc->probes.hot && proc->sample.seconds_over_limit >= OVERHEAD_TIMEOUT_SECONDS &&
           !proc->sample.was_warned_of;
}

/* Returns whether any is overdue. */
static bool take_samples(struct overhead *overhead, const struct probe_costs *costs)
{
    const GPtrArray *processes = job_processes(overhead->job);
    struct reading most_expensive = {0, 1};
    bool any_overdue = false;
    for (guint i = 0; i < processes->len; i++) {
        struct job_process *proc = processes->pdata[i];
        if (!proc->probes.hot)
            continue;
        struct reading reading = take_sample(overhead, proc, costs);
        most_expensive = reading.hit_seconds > most_expensive.hit_seconds ? reading : most_expensive;
        any_overdue |= is_overdue(proc);
        if (proc->sample.overall.hit_seconds > overhead->highest_hit_seconds) {
            overhead->highest_hit_seconds = proc->sample.overall.hit_seconds;
            overhead->slowdown.overall = slowdown_of(proc->sample.overall);
            overhead->slowdown.overall_pid = proc->image->process->pid;
        }
    }
    overhead->slowdown.now = most_expensive.slowdown;
    return any_overdue;
}

static void act_on(struct overhead *overhead, struct job_process *proc, double watched_seconds)
{
    g_autofree char *finding =
        g_strdup_printf("process %d has been slowed by more than %gx for %d s", proc->image->process->pid,
                        overhead->settings.limit, OVERHEAD_TIMEOUT_SECONDS);
    const char *cheaper = proc->probes.shim ? "a larger --sample" : "--inject";
    proc->sample.was_warned_of = true;
    if (overhead->settings.only_warns) {
        g_autofree char *text = g_strdup_printf(
            "%s; the probes stay in until -d ends, unless you give --max-slowdown %g; %s costs less", finding,
            overhead->settings.limit, cheaper);
        message_queue_warn_once(overhead->context->messages, text);
        return;
    }
    job_process_unprobe_allocators(overhead->context, proc);
    if (!overhead->slowdown.stops++)
        overhead->slowdown.first_stop_seconds = watched_seconds;
    message_queue_post(
        overhead->context->messages,
        "warning: %s, so its allocator probes are out; its heap findings stand as of %.0f s, and later "
        "growth shows as [%s]; to go on with stacks, attach again with %s, which costs less, or "
        "with a higher --max-slowdown, or --max-slowdown off",
        finding, watched_seconds, kind_names[KIND_UNTRACKED_HEAP], cheaper);
}

void overhead_check(struct overhead *overhead, double watched_seconds)
{
    event_thread_pause(overhead->events);
    struct probed_set probed = count_probed(overhead->job);
    event_thread_resume(overhead->events);
    struct probe_costs costs;
    bool is_timed =
        probed.count && probe_timer_measure(overhead->timer, probed.count, probed.oldest, &costs, NULL);
    event_thread_pause(overhead->events);
    bool any_overdue = is_timed && take_samples(overhead, &costs);
    if (!probed.count && overhead->slowdown.now)
        overhead->slowdown.now = 1;
    event_thread_resume(overhead->events);
    if (!any_overdue)
        return;

    /* Unwatched growth counts from the last survey. */
    page_poller_poll(overhead->page_poller, PAGE_POLL_NOW);
    event_thread_pause(overhead->events);
    const GPtrArray *processes = job_processes(overhead->job);
    for (guint i = 0; i < processes->len; i++) {
        if (is_overdue(processes->pdata[i]))
            act_on(overhead, processes->pdata[i], watched_seconds);
    }
    event_thread_resume(overhead->events);
}

struct slowdown overhead_slowdown(const struct overhead *overhead)
{
    return overhead->slowdown;
}
