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

struct guard {
    struct guard_settings settings;
    struct drain *drain;
    struct job *job;
    struct surveyor *surveyor;
    const struct member_tools *tools;
    struct hit_timer *timer;
    struct slowdown slowdown;
    double highest_hit_seconds;
};

struct guard *guard_new(struct guard_settings settings, struct drain *drain, struct job *job,
                        struct surveyor *surveyor, const struct member_tools *tools)
{
    struct guard *guard = g_new(struct guard, 1);
    *guard = (struct guard){settings, drain, job,
                            surveyor, tools, .timer = hit_timer_new(tools->kernel, tools->prober)};
    return guard;
}

void guard_free(struct guard *guard)
{
    if (!guard)
        return;
    hit_timer_free(guard->timer);
    g_free(guard);
}

struct crowd {
    unsigned probed;
    pid_t eldest;
};

static struct crowd count_probed(const struct job *job)
{
    struct crowd crowd = {0};
    const GPtrArray *members = job_members(job);
    for (guint i = 0; i < members->len; i++) {
        const struct member *member = members->pdata[i];
        /* Each gate has a site to itself. */
        if (member->probes.hot && !(member->probes.gate && crowd.probed) && !crowd.probed++)
            crowd.eldest = member->probes.thread;
    }
    return crowd;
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
static struct usage usage_between(const struct meter *before, const struct meter *now,
                                  const struct hit_costs *costs)
{
    double faults = now->cpu.page_faults - before->cpu.page_faults;
    struct usage usage = {
        .cpu_seconds = now->cpu.total_seconds - before->cpu.total_seconds,
        .kernel_seconds = now->cpu.kernel_seconds - before->cpu.kernel_seconds -
                          faults * (costs->fault_seconds - costs->crossing_seconds),
    };
    for (enum toll toll = 0; toll < TOLLS; toll++) {
        double count = (double)(now->tolls[toll] - before->tolls[toll]);
        usage.hit_seconds += count * costs->seconds[toll];
        usage.kernel_seconds +=
            toll == TOLL_WALK_NS || toll == TOLL_PASSES ? 0 : count * costs->crossing_seconds;
    }
    return usage;
}

struct reading {
    double hit_seconds, slowdown;
};

static struct reading read_meter(const struct guard *guard, struct member *member,
                                 const struct hit_costs *costs)
{
    struct meter *meter = &member->meter, before = *meter;
    meter->read_us = g_get_monotonic_time();
    meter->cpu = process_cpu_time(member->image->process);
    for (enum toll toll = 0; toll < TOLLS; toll++)
        meter->tolls[toll] = kernel_toll(guard->tools->kernel, member->image->slot, toll);
    struct usage usage = usage_between(&before, meter, costs);
    if (!before.read_us || usage.cpu_seconds < 0)
        return (struct reading){0, 1};
    meter->overall.cpu_seconds += usage.cpu_seconds;
    meter->overall.kernel_seconds += usage.kernel_seconds;
    meter->overall.hit_seconds += usage.hit_seconds;

    double passed = (double)(meter->read_us - before.read_us) / G_USEC_PER_SEC;
    double slowdown = usage.hit_seconds >= FELT_SHARE_OF_TIME * passed ? slowdown_of(usage) : 1;
    bool is_over = guard->settings.limit && slowdown > guard->settings.limit;
    meter->seconds_over_limit = MAX(meter->seconds_over_limit + (is_over ? passed : -passed), 0);
    return (struct reading){usage.hit_seconds, slowdown};
}

static bool is_overdue(const struct member *member)
{
    return member->probes.hot && member->meter.seconds_over_limit >= GUARD_PATIENCE_SECONDS &&
           !member->meter.was_warned_of;
}

/* Returns whether any is overdue. */
static bool read_meters(struct guard *guard, const struct hit_costs *costs)
{
    const GPtrArray *members = job_members(guard->job);
    struct reading dearest = {0, 1};
    bool any_overdue = false;
    for (guint i = 0; i < members->len; i++) {
        struct member *member = members->pdata[i];
        if (!member->probes.hot)
            continue;
        struct reading reading = read_meter(guard, member, costs);
        dearest = reading.hit_seconds > dearest.hit_seconds ? reading : dearest;
        any_overdue |= is_overdue(member);
        if (member->meter.overall.hit_seconds > guard->highest_hit_seconds) {
            guard->highest_hit_seconds = member->meter.overall.hit_seconds;
            guard->slowdown.overall = slowdown_of(member->meter.overall);
            guard->slowdown.overall_pid = member->image->process->pid;
        }
    }
    guard->slowdown.now = dearest.slowdown;
    return any_overdue;
}

static void act_on(struct guard *guard, struct member *member, double watched_seconds)
{
    g_autofree char *finding =
        g_strdup_printf("process %d has been slowed by more than %gx for %d s", member->image->process->pid,
                        guard->settings.limit, GUARD_PATIENCE_SECONDS);
    const char *cheaper = member->probes.gate ? "a larger --sample" : "--inject";
    member->meter.was_warned_of = true;
    if (guard->settings.only_warns) {
        g_autofree char *text = g_strdup_printf(
            "%s; the probes stay in until -d ends, unless you give --max-slowdown %g; %s costs less", finding,
            guard->settings.limit, cheaper);
        notices_warn_once(guard->tools->notices, text);
        return;
    }
    member_unprobe_allocators(guard->tools, member);
    if (!guard->slowdown.trips++)
        guard->slowdown.first_trip_seconds = watched_seconds;
    notices_post(
        guard->tools->notices,
        "warning: %s, so its allocator probes are out; its heap findings stand as of %.0f s, and later "
        "growth shows as [%s]; to go on with stacks, attach again with %s, which costs less, or "
        "with a higher --max-slowdown, or --max-slowdown off",
        finding, watched_seconds, kind_names[KIND_UNWATCHED], cheaper);
}

void guard_check(struct guard *guard, double watched_seconds)
{
    drain_pause(guard->drain);
    struct crowd crowd = count_probed(guard->job);
    drain_resume(guard->drain);
    struct hit_costs costs;
    bool is_timed = crowd.probed && hit_timer_measure(guard->timer, crowd.probed, crowd.eldest, &costs, NULL);
    drain_pause(guard->drain);
    bool any_overdue = is_timed && read_meters(guard, &costs);
    if (!crowd.probed && guard->slowdown.now)
        guard->slowdown.now = 1;
    drain_resume(guard->drain);
    if (!any_overdue)
        return;

    /* Unwatched growth counts from the last survey. */
    surveyor_survey(guard->surveyor, SURVEY_NOW);
    drain_pause(guard->drain);
    const GPtrArray *members = job_members(guard->job);
    for (guint i = 0; i < members->len; i++) {
        if (is_overdue(members->pdata[i]))
            act_on(guard, members->pdata[i], watched_seconds);
    }
    drain_resume(guard->drain);
}

struct slowdown guard_slowdown(const struct guard *guard)
{
    return guard->slowdown;
}
