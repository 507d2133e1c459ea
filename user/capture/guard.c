#include "capture/guard.h"

#include "capture/hit_cost.h"

/* A process that mostly waits is not slowed, however its little time divides. */
#define FELT_SHARE_OF_TIME 0.01
/* Past this, the time left over is smaller than the error in the cost. */
#define ESTIMATE_MAX 20.0

/* The first other link costs most, since it makes the kernel trap at every return. The rest cost alike. */
static const unsigned crowds[] = {0, 1, 9};

struct guard {
    struct guard_settings settings;
    struct drain *drain;
    struct job *job;
    struct surveyor *surveyor;
    const struct member_tools *tools;
    struct hit_costs costs[G_N_ELEMENTS(crowds)];
    unsigned crowds_measured;
    struct slowdown slowdown;
    double highest_cost_seconds;
};

struct guard *guard_new(struct guard_settings settings, struct drain *drain, struct job *job,
                        struct surveyor *surveyor, const struct member_tools *tools)
{
    struct guard *guard = g_new(struct guard, 1);
    *guard = (struct guard){settings, drain, job, surveyor, tools, .crowds_measured = 0};
    return guard;
}

void guard_free(struct guard *guard)
{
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
        if (member->probes.hot && !crowd.probed++)
            crowd.eldest = member->image->process->pid;
    }
    return crowd;
}

static unsigned crowds_needed(struct crowd crowd)
{
    return MIN(crowd.probed, G_N_ELEMENTS(crowds));
}

/* Called while paused, and returns so. Each measurement keeps the links of those before it. */
static void measure_costs(struct guard *guard, struct crowd crowd)
{
    g_autoptr(GPtrArray) links = g_ptr_array_new();
    drain_resume(guard->drain);
    unsigned measured = 0;
    while (measured < crowds_needed(crowd) && hit_costs_measure(guard->tools->kernel, crowds[measured],
                                                                crowd.eldest, &guard->costs[measured], links))
        measured++;
    guard->crowds_measured = MAX(guard->crowds_measured, measured);
    drain_pause(guard->drain);
    for (guint i = 0; i < links->len; i++)
        prober_discard(guard->tools->prober, links->pdata[i]);
}

static double seconds_for(const struct guard *guard, enum toll toll, unsigned probed)
{
    if (probed <= 2)
        return guard->costs[probed - 1].seconds[toll];
    double near = guard->costs[1].seconds[toll], far = guard->costs[2].seconds[toll];
    return near + MAX(far - near, 0) * (probed - 1 - crowds[1]) / (crowds[2] - crowds[1]);
}

static double slowdown_of(double cpu_seconds, double cost_seconds)
{
    return cpu_seconds > 0 ? cpu_seconds / MAX(cpu_seconds - cost_seconds, cpu_seconds / ESTIMATE_MAX) : 1;
}

struct reading {
    double cost_seconds, slowdown;
};

static struct reading read_meter(const struct guard *guard, struct member *member, unsigned probed)
{
    struct meter *meter = &member->meter, before = *meter;
    meter->read_us = g_get_monotonic_time();
    meter->cpu_seconds = process_cpu_seconds(member->image->process);
    double cost = 0, cpu = meter->cpu_seconds - before.cpu_seconds;
    for (enum toll toll = 0; toll < TOLLS; toll++) {
        meter->tolls[toll] = kernel_toll(guard->tools->kernel, member->image->slot, toll);
        cost += (double)(meter->tolls[toll] - before.tolls[toll]) * seconds_for(guard, toll, probed);
    }
    if (!before.read_us || cpu < 0)
        return (struct reading){0, 1};
    meter->total_cpu_seconds += cpu;
    meter->total_cost_seconds += cost;

    double passed = (double)(meter->read_us - before.read_us) / G_USEC_PER_SEC;
    double slowdown = cost >= FELT_SHARE_OF_TIME * passed ? slowdown_of(cpu, cost) : 1;
    bool is_over = guard->settings.limit && slowdown > guard->settings.limit;
    meter->seconds_over_limit = MAX(meter->seconds_over_limit + (is_over ? passed : -passed), 0);
    return (struct reading){cost, slowdown};
}

static bool is_overdue(const struct member *member)
{
    return member->probes.hot && member->meter.seconds_over_limit >= GUARD_PATIENCE_SECONDS &&
           !member->meter.was_warned_of;
}

/* Returns whether any is overdue. */
static bool read_meters(struct guard *guard, unsigned probed)
{
    const GPtrArray *members = job_members(guard->job);
    struct reading dearest = {0, 1};
    bool any_overdue = false;
    for (guint i = 0; i < members->len; i++) {
        struct member *member = members->pdata[i];
        if (!member->probes.hot)
            continue;
        struct reading reading = read_meter(guard, member, probed);
        dearest = reading.cost_seconds > dearest.cost_seconds ? reading : dearest;
        any_overdue |= is_overdue(member);
        const struct meter *meter = &member->meter;
        if (meter->total_cost_seconds > guard->highest_cost_seconds) {
            guard->highest_cost_seconds = meter->total_cost_seconds;
            guard->slowdown.overall = slowdown_of(meter->total_cpu_seconds, meter->total_cost_seconds);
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
    member->meter.was_warned_of = true;
    if (guard->settings.only_warns) {
        g_autofree char *text =
            g_strdup_printf("%s; the probes stay in until -d ends, unless you give --max-slowdown %g",
                            finding, guard->settings.limit);
        notices_warn_once(guard->tools->notices, text);
        return;
    }
    member_unprobe_allocators(guard->tools, member);
    if (!guard->slowdown.trips++)
        guard->slowdown.first_trip_seconds = watched_seconds;
    notices_post(
        guard->tools->notices,
        "warning: %s, so its allocator probes are out; its heap findings stand as of %.0f s, and later "
        "growth shows as [%s]; to go on with stacks, attach again with a higher --max-slowdown, or "
        "--max-slowdown off",
        finding, watched_seconds, kind_names[KIND_UNWATCHED]);
}

void guard_check(struct guard *guard, double watched_seconds)
{
    drain_pause(guard->drain);
    struct crowd crowd = count_probed(guard->job);
    if (guard->crowds_measured < crowds_needed(crowd))
        measure_costs(guard, crowd);
    bool any_overdue =
        crowd.probed && guard->crowds_measured >= crowds_needed(crowd) && read_meters(guard, crowd.probed);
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
