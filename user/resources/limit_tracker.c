#include "resources/limit_tracker.h"

#include <fcntl.h>
#include <linux/openat2.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <sys/syscall.h>

#include "base/units.h"
#include "proc/cgroup_stat.h"
#include "proc/kernel_files.h"
#include "proc/process.h"
#include "profile/trend.h"

/* The kernel's MINORBITS. */
#define DEVICE_MINOR_BITS 20
/* No larger number fits in a recording, and no job reaches it. */
#define LIMIT_MAX (1LL << 52)

/* A smaller rise gets no forecast. */
static const int64_t gains_min[COUNT_KINDS] = {
    [COUNT_DESCRIPTORS] = 16, [COUNT_MAPPINGS] = 256, [COUNT_TASKS] = 16, [COUNT_TMPFS_BYTES] = 1 << 20};

struct followed_count {
    struct count_limit limit; /* it owns its mount point */
    GArray *series;           /* of the job's own part */
    int64_t highest;
    int64_t polled_ms;
};

struct limit_tracker {
    GHashTable *counts[COUNT_KINDS]; /* struct followed_count, by pid or device */
};

static void followed_count_free(gpointer pointer)
{
    struct followed_count *count = pointer;
    g_free((char *)count->limit.mount_point);
    g_array_unref(count->series);
    g_free(count);
}

struct limit_tracker *limit_tracker_new(void)
{
    struct limit_tracker *tracker = g_new(struct limit_tracker, 1);
    for (enum count_kind kind = 0; kind < COUNT_KINDS; kind++)
        tracker->counts[kind] = g_hash_table_new_full(NULL, NULL, NULL, followed_count_free);
    return tracker;
}

void limit_tracker_free(struct limit_tracker *tracker)
{
    for (enum count_kind kind = 0; kind < COUNT_KINDS; kind++)
        g_hash_table_unref(tracker->counts[kind]);
    g_free(tracker);
}

/* Returns whether the job's own part is higher than it has ever been. */
static bool note(GHashTable *counts, uint32_t key, int64_t ms, int64_t own, struct count_limit limit)
{
    struct followed_count *count = g_hash_table_lookup(counts, GUINT_TO_POINTER(key));
    if (count && count->polled_ms == ms)
        return false;
    if (count) {
        series_append_value(count->series, ms, own);
    } else {
        count = g_new(struct followed_count, 1);
        *count =
            (struct followed_count){.limit.mount_point = g_strdup(limit.mount_point ? limit.mount_point : ""),
                                    .series = series_new(ms, own),
                                    .highest = own};
        g_hash_table_insert(counts, GUINT_TO_POINTER(key), count);
    }
    bool is_highest = own > count->highest;
    limit.mount_point = count->limit.mount_point;
    limit.most = limit.most > 0 && limit.most < LIMIT_MAX ? limit.most : 0;
    *count = (struct followed_count){limit, count->series, MAX(own, count->highest), ms};
    return is_highest;
}

static bool note_processes(struct limit_tracker *tracker, const struct inventory *inventory)
{
    g_autoptr(GHashTable) by_thread = g_hash_table_new(NULL, NULL);
    for (guint i = 0; i < inventory->descriptors->len; i++) {
        gpointer tid =
            GUINT_TO_POINTER(g_array_index(inventory->descriptors, struct descriptor_record, i).tid);
        g_hash_table_insert(by_thread, tid,
                            GUINT_TO_POINTER(GPOINTER_TO_UINT(g_hash_table_lookup(by_thread, tid)) + 1));
    }
    int64_t mappings_max = read_limit("/proc/sys/vm", "max_map_count");
    bool has_risen = false;
    for (guint i = 0; i < inventory->tasks->len; i++) {
        const struct task_record *task = &g_array_index(inventory->tasks, struct task_record, i);
        int64_t descriptors = GPOINTER_TO_UINT(g_hash_table_lookup(by_thread, GUINT_TO_POINTER(task->tid)));
        if (descriptors)
            has_risen |=
                note(tracker->counts[COUNT_DESCRIPTORS], task->pid, inventory->ms, descriptors,
                     (struct count_limit){
                         .pid = task->pid, .used = descriptors, .most = (int64_t)task->descriptors_max});
        if (task->mappings)
            note(tracker->counts[COUNT_MAPPINGS], task->pid, inventory->ms, task->mappings,
                 (struct count_limit){.pid = task->pid, .used = task->mappings, .most = mappings_max});
    }
    return has_risen;
}

/* RLIMIT_NPROC counts all the tasks of a user, of which only the job's are known. It does not bind root. */
static void note_tasks(struct limit_tracker *tracker, const struct inventory *inventory, pid_t leader,
                       const char *cgroups)
{
    struct task_limit limit = nearest_task_limit(leader, cgroups);
    int64_t own = inventory->tasks->len;
    scoped(process) process = process_open_directory(leader);
    g_autofree char *users = process_status(process, "Uid");
    for (guint i = 0; i < inventory->tasks->len; i++) {
        const struct task_record *task = &g_array_index(inventory->tasks, struct task_record, i);
        if ((pid_t)task->tid == leader && task->tasks_max < LIMIT_MAX && g_ascii_strtoull(users, NULL, 10) &&
            (int64_t)task->tasks_max - own < limit.most - limit.used)
            limit = (struct task_limit){own, (int64_t)task->tasks_max};
    }
    note(tracker->counts[COUNT_TASKS], 0, inventory->ms, own,
         (struct count_limit){.used = limit.used, .most = limit.most});
}

/* The path is the target's choice, so nothing may wait for another file system, which could hang. */
static bool read_space(const struct filled_mount *mount, pid_t pid, struct statvfs *space)
{
    scoped_fd root = open(short_text("/proc/%d/root", pid).text, O_PATH | O_CLOEXEC);
    struct open_how how = {O_PATH | O_CLOEXEC,
                           .resolve = RESOLVE_IN_ROOT | RESOLVE_NO_SYMLINKS | RESOLVE_CACHED};
    scoped_fd folder =
        (int)syscall(SYS_openat2, root, *mount->mount_point ? mount->mount_point : "/", &how, sizeof(how));
    struct statx status;
    return statx(folder, "", AT_EMPTY_PATH | AT_STATX_DONT_SYNC, 0, &status) == 0 &&
           (status.stx_dev_major << DEVICE_MINOR_BITS | status.stx_dev_minor) == mount->device &&
           fstatvfs(folder, space) == 0;
}

static void note_mount(struct limit_tracker *tracker, const struct filled_mount *mount, pid_t leader,
                       int64_t ms)
{
    GHashTable *counts = tracker->counts[COUNT_TMPFS_BYTES];
    const struct followed_count *last = g_hash_table_lookup(counts, GUINT_TO_POINTER(mount->device));
    struct count_limit limit = {.mount_point = mount->mount_point};
    struct statvfs space;
    if (read_space(mount, mount->pid, &space) || read_space(mount, leader, &space)) {
        limit.used = (int64_t)((space.f_blocks - space.f_bfree) * space.f_frsize);
        limit.most = (int64_t)(space.f_blocks * space.f_frsize);
    } else if (last) {
        limit.used = last->limit.used + mount->bytes - series_last(last->series)->mean;
        limit.most = last->limit.most;
    }
    note(counts, mount->device, ms, mount->bytes, limit);
}

static gboolean is_stale(gpointer key G_GNUC_UNUSED, gpointer count, gpointer ms)
{
    return ((const struct followed_count *)count)->polled_ms != *(const int64_t *)ms;
}

bool limit_tracker_apply(struct limit_tracker *tracker, const struct inventory *inventory,
                         const GArray *mounts, pid_t leader, const char *cgroups)
{
    bool has_risen = note_processes(tracker, inventory);
    note_tasks(tracker, inventory, leader, cgroups);
    for (guint i = 0; i < mounts->len; i++)
        note_mount(tracker, &g_array_index(mounts, struct filled_mount, i), leader, inventory->ms);
    for (enum count_kind kind = 0; kind < COUNT_KINDS; kind++)
        g_hash_table_foreach_remove(tracker->counts[kind], is_stale, (gpointer)&inventory->ms);
    return has_risen;
}

static gboolean has_reached_limit(gpointer key G_GNUC_UNUSED, gpointer count, gpointer context G_GNUC_UNUSED)
{
    const struct count_limit *limit = &((const struct followed_count *)count)->limit;
    return is_at_limit(limit->used, limit->most);
}

bool limit_tracker_is_at_limit(const struct limit_tracker *tracker)
{
    bool has_any = false;
    for (enum count_kind kind = 0; kind < COUNT_KINDS; kind++)
        has_any |= g_hash_table_find(tracker->counts[kind], has_reached_limit, NULL) != NULL;
    return has_any;
}

static double rate_of(const struct followed_count *count, enum count_kind kind)
{
    g_autoptr(GArray) series = g_array_copy(count->series);
    if (is_at_limit(count->limit.used, count->limit.most))
        series_drop_plateau(series);
    return series_gain(series) >= gains_min[kind] ? trend_per_second(series) : 0;
}

static bool has_growing(const struct snapshot *snapshot, enum count_kind kind)
{
    for (guint i = 0; i < snapshot->resources->len; i++) {
        const struct resource *resource = resource_at(snapshot->resources, i);
        if (kind == COUNT_TASKS ? resource_is_task(resource->kind) : resource->kind == RESOURCE_TMPFS)
            return true;
    }
    return false;
}

/*
 * The job's total of tasks also rises as containers start, and that of its new files as they replace old
 * ones. The resources tell those cases from a leak.
 */
void limit_tracker_export(const struct limit_tracker *tracker, struct snapshot *snapshot)
{
    for (enum count_kind kind = 0; kind < COUNT_KINDS; kind++) {
        bool can_grow = !snapshot->run.has_ended && (kind < COUNT_TASKS || has_growing(snapshot, kind));
        GHashTableIter iterator;
        g_hash_table_iter_init(&iterator, tracker->counts[kind]);
        for (const struct followed_count *count;
             g_hash_table_iter_next(&iterator, NULL, (gpointer *)&count);) {
            struct count_limit limit = count->limit;
            limit.per_second = can_grow ? rate_of(count, kind) : 0;
            limit.seconds_left =
                limit.per_second ? (double)MAX(limit.most - limit.used, 1) / limit.per_second : 0;
            if (count_limit_is_nearer(&limit, &snapshot->count_limits[kind]))
                snapshot->count_limits[kind] = limit;
        }
        schema_keep_texts(count_limit_schema, &snapshot->count_limits[kind], snapshot->texts);
    }
}
