#include "capture/overhead.h"

#include <string.h>

#include "base/log.h"

/* A process that is ready to run for less than this share of the time counts as that much less slowed. */
#define READY_SHARE_MIN 0.2
/* While no allocator is probed the cost of a hit matters little, and is timed only this often. */
#define PAUSED_TIMING_US (30LL * G_USEC_PER_SEC)
/* Beyond this slowdown, the time outside the probes is smaller than the error in their cost. */
#define ESTIMATE_MAX 20.0
/* The kernel reports CPU time in these steps. */
#define CLOCK_TICK_SECONDS 0.01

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
    double faults;
    double ready_seconds; /* it ran, or waited for a CPU */
};

/* What the checks have found out about one process. */
struct overhead_sample {
    gint64 read_us; /* 0 before the first check */
    uint64_t counters[PROBE_COUNTERS];
    struct cpu_time cpu;
    double cpu_seconds, lost_seconds; /* since the first check */
};

struct overhead {
    struct probe_timer *timer;
    struct probe_costs costs;
    gint64 timed_us;     /* when `costs` were measured; 0 for never */
    GHashTable *samples; /* struct overhead_sample, by image number */
    struct slowdown slowdown;
    double most_lost_seconds; /* of the process that slowdown.overall is about */
};

static GHashTable *samples_new(void)
{
    return g_hash_table_new_full(NULL, NULL, NULL, g_free);
}

struct overhead *overhead_new(struct probe_timer *timer)
{
    struct overhead overhead = {timer, .samples = samples_new()};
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
static double lost_seconds_of(struct cpu_usage usage)
{
    if (usage.hit_seconds <= 0)
        return 0;
    double multiple = MAX(usage.kernel_seconds / usage.hit_seconds, KERNEL_TIME_LEAST);
    double blend =
        CLAMP((multiple - KERNEL_TIME_TRUSTED) / (KERNEL_TIME_IGNORED - KERNEL_TIME_TRUSTED), 0, 1);
    double cost = usage.hit_seconds * (blend + (1 - blend) * multiple) * COST_PER_DIRECT_SECOND;
    return MIN(cost, (1 - 1 / ESTIMATE_MAX) * MAX(usage.cpu_seconds, CLOCK_TICK_SECONDS));
}

/* Interrupts are off while a trap enters and leaves the kernel, so the kernel counts that time as user time.
 * It is added to the kernel time here. */
static struct cpu_usage usage_between(const struct overhead_sample *before, const struct overhead_sample *now,
                                      const struct probe_costs *costs)
{
    double faults = now->cpu.page_faults - before->cpu.page_faults;
    struct cpu_usage usage = {
        .cpu_seconds = now->cpu.total_seconds - before->cpu.total_seconds,
        .faults = faults,
        .ready_seconds = now->cpu.total_seconds + now->cpu.waiting_seconds - before->cpu.total_seconds -
                         before->cpu.waiting_seconds,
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
    return before.read_us && usage.cpu_seconds >= 0 ? usage : (struct cpu_usage){0};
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

/* Read-only, all tracked processes have links on the same sites. Each shim has a site to itself. */
static void time_probes(struct overhead *overhead, const GArray *all)
{
    const struct probed_process *oldest = &g_array_index(all, struct probed_process, 0);
    unsigned tracked = 0;
    for (guint i = 0; i < all->len; i++)
        tracked += g_array_index(all, struct probed_process, i).is_tracked;
    gint64 now_us = g_get_monotonic_time();
    if (!tracked && overhead->timed_us && now_us - overhead->timed_us < PAUSED_TIMING_US)
        return;
    unsigned links = oldest->has_shim ? 1 : MAX(tracked, 1);
    if (probe_timer_measure(overhead->timer, links, oldest->thread, &overhead->costs, NULL))
        overhead->timed_us = now_us;
}

static double slowdown_of(double lost_share)
{
    return 1 / (1 - MIN(lost_share, 1 - 1 / ESTIMATE_MAX));
}

double overhead_measure(struct overhead *overhead, GArray *processes, bool traces_faults)
{
    if (!overhead->timed_us && processes->len)
        time_probes(overhead, processes);
    if (!overhead->timed_us)
        return 0;
    keep_samples_of(overhead, processes);
    double highest_share = 0;
    for (guint i = 0; i < processes->len; i++) {
        struct probed_process *probed = &g_array_index(processes, struct probed_process, i);
        struct overhead_sample *sample = sample_of(overhead, probed);
        gint64 before_us = sample->read_us;
        struct cpu_usage usage = update_sample(sample, probed, &overhead->costs);
        double passed = (double)(sample->read_us - before_us) / G_USEC_PER_SEC, lost = lost_seconds_of(usage);
        probed->ready_share = usage.ready_seconds / passed;
        highest_share = MAX(highest_share, lost / MAX(usage.cpu_seconds, CLOCK_TICK_SECONDS) *
                                               MIN(probed->ready_share / READY_SHARE_MIN, 1));
        sample->cpu_seconds += usage.cpu_seconds;
        sample->lost_seconds += lost + (traces_faults ? usage.faults * TRACED_FAULT_SECONDS : 0);
        if (sample->lost_seconds > 0 && sample->lost_seconds >= overhead->most_lost_seconds) {
            overhead->most_lost_seconds = sample->lost_seconds;
            overhead->slowdown.overall =
                sample->cpu_seconds ? slowdown_of(sample->lost_seconds / sample->cpu_seconds) : 1;
            overhead->slowdown.overall_pid = probed->image->process->pid;
        }
    }
    overhead->slowdown.now = slowdown_of(highest_share);
    log_debug("the probes slow the job by about %.2fx", overhead->slowdown.now);
    /* The timing comes last, so that the counters are as fresh as the CPU times. */
    if (processes->len)
        time_probes(overhead, processes);
    return highest_share;
}

struct slowdown overhead_slowdown(const struct overhead *overhead)
{
    return overhead->slowdown;
}
