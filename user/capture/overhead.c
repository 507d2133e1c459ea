#include "capture/overhead.h"

#include <string.h>

#include "base/log.h"

/* A process that spends less than this share of its time in probes counts as not slowed: it mostly waits. */
#define NOTICEABLE_SHARE_OF_TIME 0.01
/* Beyond this slowdown, the time outside the probes is smaller than the error in their cost. */
#define ESTIMATE_MAX 20.0

/* A hit also leaves the target's caches and branch predictors cold. The factor is fitted to
 * scripts/benchmark.py.
 */
#define COST_PER_DIRECT_SECOND 1.08
/*
 * Multiples of the timed cost. A process's kernel time counts as the probes' cost between LEAST and TRUSTED.
 * Above IGNORED most of it is the process's own, and the timed cost is used. In between, the two are blended.
 */
#define KERNEL_TIME_LEAST 0.8
#define KERNEL_TIME_TRUSTED 1.5
#define KERNEL_TIME_IGNORED 2.0

/* The time that a process used between two checks. */
struct cpu_usage {
    double cpu_seconds;
    double kernel_seconds; /* without page faults */
    double hit_seconds;    /* its probe hits, at their timed cost */
};

/* What the checks have found out about one process. */
struct overhead_sample {
    gint64 read_us; /* 0 before the first check */
    uint64_t counters[PROBE_COUNTERS];
    struct cpu_time cpu;
    struct cpu_usage overall;
    double seconds_over_limit;
    bool was_warned_of;
};

struct overhead {
    struct overhead_settings settings;
    struct collector *collector;
    struct page_poller *page_poller;
    struct probe_timer *timer;
    struct message_queue *messages;
    GHashTable *samples; /* struct overhead_sample, by image number */
    struct slowdown slowdown;
    double highest_hit_seconds; /* of the process that slowdown.overall is about */
};

static GHashTable *samples_new(void)
{
    return g_hash_table_new_full(NULL, NULL, NULL, g_free);
}

struct overhead *overhead_new(struct overhead_settings settings, struct collector *collector,
                              struct page_poller *page_poller, struct probe_timer *timer,
                              struct message_queue *messages)
{
    struct overhead overhead = {settings, collector, page_poller, timer, messages, .samples = samples_new()};
    return g_memdup2(&overhead, sizeof(overhead));
}

void overhead_free(struct overhead *overhead)
{
    if (!overhead)
        return;
    g_hash_table_unref(overhead->samples);
    probe_timer_free(overhead->timer);
    g_free(overhead);
}

/*
 * When the probes take most of the time, the ratio magnifies any error in their cost. So if a process has
 * about as much kernel time as its hits explain, that time, which is exact, is taken as the cost.
 */
static double slowdown_of(struct cpu_usage usage)
{
    if (usage.cpu_seconds <= 0 || usage.hit_seconds <= 0)
        return 1;
    double multiple = MAX(usage.kernel_seconds / usage.hit_seconds, KERNEL_TIME_LEAST);
    double blend =
        CLAMP((multiple - KERNEL_TIME_TRUSTED) / (KERNEL_TIME_IGNORED - KERNEL_TIME_TRUSTED), 0, 1);
    double cost = usage.hit_seconds * (blend + (1 - blend) * multiple) * COST_PER_DIRECT_SECOND;
    return usage.cpu_seconds / MAX(usage.cpu_seconds - cost, usage.cpu_seconds / ESTIMATE_MAX);
}

/* Interrupts are off while a trap enters and leaves the kernel, so the kernel counts that time as user time.
 * It is added to the kernel time here. */
static struct cpu_usage usage_between(const struct overhead_sample *before, const struct overhead_sample *now,
                                      const struct probe_costs *costs)
{
    double faults = now->cpu.page_faults - before->cpu.page_faults;
    struct cpu_usage usage = {
        .cpu_seconds = now->cpu.total_seconds - before->cpu.total_seconds,
        .kernel_seconds = now->cpu.kernel_seconds - before->cpu.kernel_seconds -
                          faults * (costs->fault_seconds - costs->crossing_seconds),
    };
    for (enum probe_counter counter = 0; counter < PROBE_COUNTERS; counter++) {
        double count = (double)(now->counters[counter] - before->counters[counter]);
        usage.hit_seconds += count * costs->seconds[counter];
        usage.kernel_seconds +=
            counter == COUNTER_WALK_NS || counter == COUNTER_SHIM_CALLS ? 0 : count * costs->crossing_seconds;
    }
    return usage;
}

/* Updates a process's sample, and returns its usage since the last check; zeros if there is none to compare.
 */
static struct cpu_usage update_sample(struct overhead_sample *sample, const struct probed_process *probed,
                                      const struct probe_costs *costs)
{
    struct overhead_sample before = *sample;
    sample->read_us = g_get_monotonic_time();
    sample->cpu = process_cpu_time(probed->image->process);
    memcpy(sample->counters, probed->counters, sizeof(sample->counters));
    struct cpu_usage usage = usage_between(&before, sample, costs);
    if (!before.read_us || usage.cpu_seconds < 0)
        return (struct cpu_usage){0};
    sample->overall.cpu_seconds += usage.cpu_seconds;
    sample->overall.kernel_seconds += usage.kernel_seconds;
    sample->overall.hit_seconds += usage.hit_seconds;
    return usage;
}

static struct overhead_sample *sample_of(const struct overhead *overhead, const struct probed_process *probed)
{
    return g_hash_table_lookup(overhead->samples, GUINT_TO_POINTER(probed->image->number));
}

/* Gives each of these processes a sample, and drops the samples of all others. */
static void keep_samples_of(struct overhead *overhead, const GArray *all)
{
    g_autoptr(GHashTable) before = overhead->samples;
    overhead->samples = samples_new();
    for (guint i = 0; i < all->len; i++) {
        gpointer key = GUINT_TO_POINTER(g_array_index(all, struct probed_process, i).image->number), sample;
        if (!g_hash_table_steal_extended(before, key, NULL, &sample))
            sample = g_new0(struct overhead_sample, 1);
        g_hash_table_insert(overhead->samples, key, sample);
    }
}

static bool is_overdue(const struct overhead_sample *sample)
{
    return sample->seconds_over_limit >= OVERHEAD_TIMEOUT_SECONDS && !sample->was_warned_of;
}

/* Returns whether any process has exceeded the limit for too long. */
static bool estimate(struct overhead *overhead, const GArray *all, const struct probe_costs *costs)
{
    double most_hit_seconds = 0;
    bool any_overdue = false;
    overhead->slowdown.now = 1;
    for (guint i = 0; i < all->len; i++) {
        const struct probed_process *probed = &g_array_index(all, struct probed_process, i);
        struct overhead_sample *sample = sample_of(overhead, probed);
        gint64 before_us = sample->read_us;
        struct cpu_usage usage = update_sample(sample, probed, costs);
        double passed = (double)(sample->read_us - before_us) / G_USEC_PER_SEC;
        double slowdown = usage.hit_seconds >= NOTICEABLE_SHARE_OF_TIME * passed ? slowdown_of(usage) : 1;
        bool is_over = overhead->settings.limit && slowdown > overhead->settings.limit;
        sample->seconds_over_limit = MAX(sample->seconds_over_limit + (is_over ? passed : -passed), 0);
        any_overdue |= is_overdue(sample);
        if (usage.hit_seconds > most_hit_seconds) {
            most_hit_seconds = usage.hit_seconds;
            overhead->slowdown.now = slowdown;
        }
        if (sample->overall.hit_seconds > overhead->highest_hit_seconds) {
            overhead->highest_hit_seconds = sample->overall.hit_seconds;
            overhead->slowdown.overall = slowdown_of(sample->overall);
            overhead->slowdown.overall_pid = probed->image->process->pid;
        }
    }
    log_debug("the probes slow the job by about %.2fx", overhead->slowdown.now);
    return any_overdue;
}

static void enforce_limit(struct overhead *overhead, const struct probed_process *probed,
                          double watched_seconds)
{
    g_autofree char *finding =
        g_strdup_printf("process %d has been slowed by more than %gx for %d s", probed->image->process->pid,
                        overhead->settings.limit, OVERHEAD_TIMEOUT_SECONDS);
    const char *cheaper = probed->has_shim ? "a larger --sample" : "--inject";
    sample_of(overhead, probed)->was_warned_of = true;
    if (overhead->settings.only_warns) {
        g_autofree char *text = g_strdup_printf(
            "%s; the probes stay in until -d ends, unless you give --max-slowdown %g; %s costs less", finding,
            overhead->settings.limit, cheaper);
        message_queue_warn_once(overhead->messages, text);
        return;
    }
    if (!collector_unprobe_allocators(overhead->collector, probed->image->number))
        return;
    if (!overhead->slowdown.stops++)
        overhead->slowdown.first_stop_seconds = watched_seconds;
    message_queue_post(
        overhead->messages,
        "warning: %s, so allocation tracking was turned off for it; its heap results stay as of %.0f s, and "
        "later growth has no line and shows as [%s]; to keep tracking, attach again with %s, which costs "
        "less, "
        "or with a higher --max-slowdown, or --max-slowdown off",
        finding, watched_seconds, kind_keys[KIND_UNTRACKED_HEAP], cheaper);
}

/* Returns false if no process is probed, or the probes cannot be timed. */
static bool time_probes(struct overhead *overhead, struct probe_costs *costs)
{
    g_autoptr(GArray) all = collector_probed_processes(overhead->collector);
    if (!all->len) {
        overhead->slowdown.now = overhead->slowdown.now ? 1 : 0;
        return false;
    }
    /* Read-only, all processes have links on the same sites. Each shim has a site to itself. */
    const struct probed_process *oldest = &g_array_index(all, struct probed_process, 0);
    return probe_timer_measure(overhead->timer, oldest->has_shim ? 1 : all->len, oldest->thread, costs, NULL);
}

void overhead_check(struct overhead *overhead, double watched_seconds)
{
    struct probe_costs costs;
    if (!time_probes(overhead, &costs))
        return;
    /* The processes are listed again, so that their counters are as fresh as their CPU times. */
    g_autoptr(GArray) all = collector_probed_processes(overhead->collector);
    keep_samples_of(overhead, all);
    if (!estimate(overhead, all, &costs))
        return;
    /* Growth without tracking is counted from the last page poll. */
    page_poller_poll(overhead->page_poller, PAGE_POLL_NOW);
    for (guint i = 0; i < all->len; i++) {
        const struct probed_process *probed = &g_array_index(all, struct probed_process, i);
        if (is_overdue(sample_of(overhead, probed)))
            enforce_limit(overhead, probed, watched_seconds);
    }
}

struct slowdown overhead_slowdown(const struct overhead *overhead)
{
    return overhead->slowdown;
}
