#include "collect/polls/resource_poll.h"

#include "base/log.h"
#include "base/thread.h"
#include "base/units.h"
#include "collect/collector_state.h"
#include "collect/lock.h"
#include "probe/inventory.h"
#include "profile/forecast.h"
#include "profile/trend.h"
#include "resources/cgroup_tracker.h"
#include "resources/limit_tracker.h"
#include "resources/task_cost.h"

/* The limits are applied to CPU time. Polls come more often at first, because a short run needs several. */
#define EAGER_MS 60000
static const struct duty_limit eager_limit = {.idle_ratio = 30, .idle_us_min = G_USEC_PER_SEC / 5};
static const struct duty_limit routine_limit = {.idle_ratio = 200, .idle_us_min = G_USEC_PER_SEC};

/* This many members of each growing group are measured at a time, once they have had the time to start. */
#define MEASURED_AT_ONCE 4
#define MEASURED_AGE_NS_MIN 400000000
#define RISE_BYTES_MIN (256 << 10)
#define RISING_US (15LL * G_USEC_PER_SEC)
static const struct duty_limit measuring_limit = {.idle_ratio = 100};

struct resource_poller {
    struct collector *collector;
    struct resource_tracker *tracker; /* the recorder's; under the collect lock */
    struct limit_tracker *limits;
    struct cgroup_tracker *cgroups;
    struct occasional_tracepoint opens, fills;
    int64_t shared_bytes; /* at the last poll */
    int64_t most_shared_bytes;
    gint64 shared_rose_us; /* when it last passed that */
    struct duty_cycle last_poll, last_measuring;
};

static bool is_frozen(const struct resource_poller *poller)
{
    event_thread_consume(poller->collector->events);
    struct job_status status = job_status(poller->collector->job);
    return status.ending != IMAGE_RUNNING || status.has_victims;
}

static void cgroup_member_clear(gpointer member)
{
    g_free(((struct cgroup_member *)member)->cgroups);
}

static double outside_bytes(const struct group *group)
{
    return (double)(group->bytes - group->mapped_bytes) + (double)group->count * group->cost.kernel_bytes;
}

/* Returns a new array of struct cgroup_member, the oldest first. */
static GArray *list_members(const struct resource_poller *poller)
{
    const struct collector *collector = poller->collector;
    const struct growth_breakdown *breakdown = &collector->breakdown;
    double bytes = (double)(collector->baseline.bytes + breakdown->total_growth - breakdown->ended -
                            breakdown->files_released);
    double file_bytes =
        (double)(collector->baseline.file_bytes + breakdown->file_growth - breakdown->files_released);
    GArray *members = g_array_new(FALSE, FALSE, sizeof(struct cgroup_member));
    g_array_set_clear_func(members, cgroup_member_clear);
    const GPtrArray *processes = job_processes(collector->job), *groups = groups_all(poller->tracker->groups);
    for (guint i = 0; i < processes->len; i++) {
        const struct job_process *proc = processes->pdata[i];
        pid_t pid = (pid_t)proc->image->start.pid;
        if (proc->state != IMAGE_RUNNING || !*proc->image->cgroups)
            continue;
        double own = (double)proc->resident_bytes * (1 - file_bytes / MAX(bytes, 1));
        for (guint j = 0; j < groups->len; j++)
            own += ((const struct group *)groups->pdata[j])->pid == pid ? outside_bytes(groups->pdata[j]) : 0;
        g_array_append_vals(members,
                            &(struct cgroup_member){pid, g_strdup(proc->image->cgroups), (int64_t)own}, 1);
    }
    return members;
}

static void filled_mount_clear(gpointer mount)
{
    g_free(((struct filled_mount *)mount)->mount_point);
}

static GArray *list_mounts(const struct resource_poller *poller)
{
    GArray *mounts = g_array_new(FALSE, FALSE, sizeof(struct filled_mount));
    g_array_set_clear_func(mounts, filled_mount_clear);
    const GPtrArray *groups = groups_all(poller->tracker->groups);
    for (guint i = 0; i < groups->len; i++) {
        const struct group *group = groups->pdata[i];
        if (!group->mount_point)
            continue;
        guint at = 0;
        while (at < mounts->len && g_array_index(mounts, struct filled_mount, at).device != group->key.type)
            at++;
        if (at == mounts->len)
            g_array_append_vals(
                mounts, &(struct filled_mount){group->key.type, group->pid, g_strdup(group->mount_point), 0},
                1);
        g_array_index(mounts, struct filled_mount, at).bytes += group->bytes;
    }
    return mounts;
}

/* Returns the target of a descriptor's link in /proc, which asks nothing of the file's own file system. */
static char *name_descriptor(const struct descriptor_record *record)
{
    COLLECT_UNLOCKED();
    return g_file_read_link(short_text("/proc/%u/fd/%u", record->tid, record->fd).text, NULL);
}

/* Only this thread removes groups or changes their members, so they stay while the lock is released. */
static void measure_group(struct group *group)
{
    if (group->key.kind == RESOURCE_FILES && group->descriptors->len) {
        char *name = name_descriptor(
            &g_array_index(group->descriptors, struct descriptor_record, group->descriptors->len / 2));
        g_free(group->name);
        group->name = name;
    }
    for (int i = 0; i < MEASURED_AT_ONCE && group->tasks->len; i++) {
        struct task_record task =
            g_array_index(group->tasks, struct task_record, g_random_int_range(0, (gint32)group->tasks->len));
        struct task_cost cost;
        bool is_measured = false;
        if (g_get_monotonic_time() * 1000 - (gint64)task.start_ns >= MEASURED_AGE_NS_MIN) {
            COLLECT_UNLOCKED();
            is_measured = task_cost_measure(&task, &cost);
        }
        if (is_measured)
            group_note_cost(group, cost);
    }
}

static struct duty_cycle cycle_of_cpu_time(double seconds_before)
{
    return (struct duty_cycle){g_get_monotonic_time(),
                               (gint64)((thread_cpu_seconds() - seconds_before) * G_USEC_PER_SEC)};
}

static void measure_growing_groups(struct resource_poller *poller)
{
    double seconds_before = thread_cpu_seconds();
    COLLECT_LOCKED();
    const GPtrArray *groups = groups_all(poller->tracker->groups);
    for (guint i = 0; i < groups->len; i++) {
        struct group *group = groups->pdata[i];
        if (series_gain(group->counts) > 1 && trend_per_second(group->counts))
            measure_group(group);
    }
    poller->last_measuring = cycle_of_cpu_time(seconds_before);
}

static void update_tracepoints(struct resource_poller *poller, const struct inventory *inventory,
                               bool has_more_descriptors)
{
    struct inventory_programs programs = bpf_handle_inventory_programs(poller->collector->context.bpf);
    double seconds = (double)inventory->ms / 1000;
    bool reported_opens = poller->opens.link != NULL;
    occasional_tracepoint_update(&poller->opens, programs.on_open, has_more_descriptors, seconds);
    /* Any change counts, because another job's release can hide a rise. */
    occasional_tracepoint_update(
        &poller->fills, programs.on_fill,
        poller->last_poll.ended_us && inventory->shared_bytes != poller->shared_bytes, seconds);
    if (inventory->shared_bytes > poller->most_shared_bytes + RISE_BYTES_MIN) {
        poller->most_shared_bytes = inventory->shared_bytes;
        poller->shared_rose_us = g_get_monotonic_time();
    }
    poller->most_shared_bytes = MIN(poller->most_shared_bytes, 2 * inventory->shared_bytes);
    poller->shared_bytes = inventory->shared_bytes;
    COLLECT_LOCKED();
    if (reported_opens && !poller->opens.link)
        resource_tracker_forget_unseen(poller->tracker);
}

static void poll_now(struct resource_poller *poller, int64_t ms)
{
    const struct bpf_handle *bpf = poller->collector->context.bpf;
    g_autoptr(GArray) members = NULL, mounts = NULL, files = NULL, tasks = NULL, descriptors = NULL;
    struct inventory inventory = {ms, .started_ns = g_get_monotonic_time() * 1000};
    {
        COLLECT_LOCKED();
        if (is_frozen(poller))
            return;
        members = list_members(poller);
        inventory.files = files = tmpfs_files_list(poller->tracker->files);
    }
    bool is_measured = inventory_measure_tmpfs(bpf, files);
    inventory.tasks = tasks = inventory_tasks(bpf);
    inventory.descriptors = descriptors = inventory_descriptors(bpf);
    {
        COLLECT_LOCKED();
        poller->tracker->losses += !is_measured || !tasks || !descriptors;
        if (is_frozen(poller) || !is_measured || !tasks || !descriptors)
            return;
        {
            COLLECT_UNLOCKED();
            inventory.shared_bytes = cgroup_tracker_poll(poller->cgroups, members, tasks, ms);
        }
        resource_tracker_apply(poller->tracker, &inventory);
        mounts = list_mounts(poller);
    }
    struct cgroup_member leader = members->len ? g_array_index(members, struct cgroup_member, 0)
                                               : (struct cgroup_member){.cgroups = ""};
    update_tracepoints(poller, &inventory,
                       limit_tracker_apply(poller->limits, &inventory, mounts, leader.pid, leader.cgroups));
}

void resource_poller_poll(struct resource_poller *poller)
{
    int64_t ms = (g_get_monotonic_time() - poller->collector->started_us) / 1000;
    if (!duty_cycle_is_due(poller->last_poll, ms < EAGER_MS ? eager_limit : routine_limit))
        return;
    double seconds_before = thread_cpu_seconds();
    poll_now(poller, poller->last_poll.ended_us ? ms : 0);
    poller->last_poll = cycle_of_cpu_time(seconds_before);
    log_debug("listed the threads, descriptors and tmpfs files in %.1f ms",
              (double)poller->last_poll.work_us / 1000);
    if (duty_cycle_is_due(poller->last_measuring, measuring_limit))
        measure_growing_groups(poller);
}

struct resource_poller *resource_poller_new(struct collector *collector)
{
    struct resource_poller *poller = g_new(struct resource_poller, 1);
    *poller = (struct resource_poller){collector, recorder_resources(collector->context.recorder),
                                       limit_tracker_new(), .cgroups = cgroup_tracker_new()};
    resource_poller_poll(poller);
    return poller;
}

void resource_poller_free(struct resource_poller *poller)
{
    if (!poller)
        return;
    bpf_link__destroy(poller->fills.link);
    bpf_link__destroy(poller->opens.link);
    cgroup_tracker_free(poller->cgroups);
    limit_tracker_free(poller->limits);
    g_free(poller);
}

static void add_resource(const struct resource_poller *poller, const struct group *group,
                         struct snapshot *snapshot, bool is_at_limit)
{
    g_autoptr(GArray) owner = resources_new();
    struct resource resource = group_describe(poller->tracker->groups, group, is_at_limit);
    g_array_append_val(owner, resource);
    if (resource.verdict == VERDICT_NONE)
        return;
    g_autofree char *source = linecache_text(poller->collector->linecache, group->key.frame);
    resource.created_at.source = source;
    for (guint i = 0; i < snapshot->processes->len; i++) {
        struct process_info *process = snapshot_process(snapshot, i);
        if (process->pid == resource.pid)
            resource.program = process->name, resource.rank = process->rank;
        if (g_hash_table_lookup(poller->tracker->group_by_child, GINT_TO_POINTER(process->pid)) == group)
            process->resource_id = resource.id;
    }
    resources_add(snapshot->resources, &resource, 0, snapshot->texts);
}

void resource_poller_fill(struct resource_poller *poller, struct snapshot *snapshot)
{
    cgroup_tracker_export(poller->cgroups, snapshot);
    const struct cgroup_account *fullest =
        snapshot->cgroups->len ? cgroup_account_at(snapshot->cgroups, 0) : NULL;
    bool has_no_room =
        limit_tracker_is_at_limit(poller->limits) ||
        (fullest && is_at_limit(cgroup_part_bytes(fullest, PART_UNRECLAIMABLE), fullest->limit_bytes));
    {
        COLLECT_LOCKED();
        const GPtrArray *groups = groups_all(poller->tracker->groups);
        for (guint i = 0; i < groups->len; i++)
            add_resource(poller, groups->pdata[i], snapshot, has_no_room);
    }
    resources_rank(snapshot->resources);
    limit_tracker_export(poller->limits, snapshot);
    snapshot_forecast(snapshot);
}

bool resource_poller_sees_tmpfs_growth(const struct resource_poller *poller)
{
    return g_get_monotonic_time() - poller->shared_rose_us < RISING_US;
}
