#include "collect/process_list.h"

#include "collect/lock.h"
#include "proc/identity.h"
#include "proc/limits.h"
#include "profile/lines.h"

/* Of OOM kills this close together, as when a whole cgroup is killed, only the largest is reported. */
#define ONE_KILL_US (5LL * G_USEC_PER_SEC)

struct process_list {
    GHashTable *limits;     /* struct memory_limit, by the text of /proc/PID/cgroup */
    struct oom_kill kill;   /* the latest one that is reported */
    struct snapshot *texts; /* owns the strings of `kill` */
};

struct process_list *process_list_new(void)
{
    struct process_list *process_list = g_new0(struct process_list, 1);
    process_list->limits = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, g_free);
    return process_list;
}

void process_list_free(struct process_list *process_list)
{
    if (!process_list)
        return;
    snapshot_free(process_list->texts);
    g_hash_table_unref(process_list->limits);
    g_free(process_list);
}

/* A cgroup may be removed with its last process, so a process that has ended keeps the limit that it had. */
static bool needs_limit(const struct job_process *proc)
{
    return proc->accounts && (proc->state == IMAGE_RUNNING || !proc->limit.bytes);
}

void process_list_read_limits(struct process_list *process_list, const struct job *job)
{
    g_autoptr(GHashTable) pids = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
    const GPtrArray *processes = job_processes(job);
    for (guint i = 0; i < processes->len; i++) {
        struct job_process *proc = processes->pdata[i];
        bool is_running = proc->state == IMAGE_RUNNING;
        if (is_running)
            image_refresh_cgroups(proc->image);
        if (needs_limit(proc) && (is_running || !g_hash_table_contains(pids, proc->image->cgroups)))
            g_hash_table_insert(pids, g_strdup(proc->image->cgroups),
                                GUINT_TO_POINTER(proc->image->start.pid));
    }
    /* A node has hundreds of cgroups, and events must not wait for their files. */
    COLLECT_UNLOCKED();
    g_hash_table_remove_all(process_list->limits);
    GHashTableIter iterator;
    g_hash_table_iter_init(&iterator, pids);
    for (gpointer cgroups, pid; g_hash_table_iter_next(&iterator, &cgroups, &pid);) {
        struct memory_limit limit = nearest_memory_limit(GPOINTER_TO_INT(pid), cgroups);
        g_hash_table_insert(process_list->limits, g_strdup(cgroups), g_memdup2(&limit, sizeof(limit)));
    }
}

/* A process that has only just started in a new cgroup gets its limit at the next snapshot. */
static void refresh_limit(const struct process_list *process_list, struct job_process *proc)
{
    const struct memory_limit *known = g_hash_table_lookup(process_list->limits, proc->image->cgroups);
    if (known && needs_limit(proc))
        proc->limit = *known;
}

static struct process_info process_info_of(const struct job_process *proc, struct snapshot *snapshot,
                                           bool with_labels)
{
    const struct image *image = proc->image;
    g_autofree char *name = image_name(image), *container = container_id_of(image->cgroups);
    return snapshot_keep_process(
        snapshot,
        (struct process_info){with_labels && proc->accounts ? ledger_owner_label(proc->accounts->owner) : "",
                              name, host_name(), container, image->start.pid, MAX(image->rank, NO_RANK),
                              (int64_t)proc->resident_bytes, proc->limit, 0});
}

/* Fills in what the victim held, and the lines that allocated the most of it. */
static void find_held_lines(struct oom_kill *kill, const struct snapshot *snapshot)
{
    scoped(snapshot) own = snapshot_new();
    for (guint i = 0; i < snapshot->entries->len; i++) {
        const struct entry *entry = snapshot_entry(snapshot, i);
        if (g_str_equal(entry->process ? entry->process : "", kill->victim.root))
            g_array_append_vals(own->entries, entry, 1);
    }
    snapshot_add_up(own);
    kill->held_bytes = (int64_t)own->totals.bytes[VIEW_LIVE];
    g_autoptr(GPtrArray) lines = snapshot_lines(own);
    g_autoptr(GPtrArray) largest = lines_ranked(lines, VIEW_LIVE);
    for (guint i = 0; i < MIN(largest->len, KILL_LINES_MAX); i++) {
        const struct line *line = largest->pdata[i];
        kill->lines[i] = (struct held_line){line->key, (int64_t)line->bytes[VIEW_LIVE]};
    }
}

static void note_kill(struct process_list *process_list, const struct snapshot *snapshot,
                      struct process_info victim)
{
    struct oom_kill kill = {++process_list->kill.count, snapshot->time_us, .victim = victim};
    find_held_lines(&kill, snapshot);
    if (kill.time_us - process_list->kill.time_us < ONE_KILL_US &&
        kill.held_bytes < process_list->kill.held_bytes)
        return;
    snapshot_free(process_list->texts);
    process_list->texts = snapshot_new();
    kill.victim = snapshot_keep_process(process_list->texts, victim);
    process_list->kill = kill;
}

void process_list_note_kills(struct process_list *process_list, const struct job *job,
                             struct snapshot *snapshot, bool with_labels)
{
    const GPtrArray *processes = job_processes(job);
    for (guint i = 0; i < processes->len; i++) {
        struct job_process *proc = processes->pdata[i];
        if (!proc->awaits_oom_snapshot)
            continue;
        refresh_limit(process_list, proc);
        note_kill(process_list, snapshot, process_info_of(proc, snapshot, with_labels));
    }
}

static void list_processes(const struct process_list *process_list, const struct job *job,
                           struct snapshot *snapshot, bool with_labels)
{
    const GPtrArray *processes = job_processes(job);
    for (guint i = 0; i < processes->len; i++) {
        struct job_process *proc = processes->pdata[i];
        if (!proc->accounts)
            continue;
        refresh_limit(process_list, proc);
        struct process_info info = process_info_of(proc, snapshot, with_labels);
        g_array_append_val(snapshot->processes, info);
        snapshot->run.processes++;
        snapshot->run.workers += g_strcmp0(proc->image->role, "worker") == 0;
    }
}

/* Returns the oldest Python process that has results, or NULL. The run is named after it. */
static const struct job_process *leader_of(const struct job *job)
{
    const GPtrArray *processes = job_processes(job);
    for (guint i = 0; i < processes->len; i++) {
        const struct job_process *proc = processes->pdata[i];
        if (proc->accounts && proc->image->plan)
            return proc;
    }
    return NULL;
}

void process_list_describe(struct process_list *process_list, const struct job *job,
                           struct snapshot *snapshot, bool with_labels)
{
    list_processes(process_list, job, snapshot, with_labels);
    snapshot->kill = process_list->kill;
    snapshot->kill.victim = snapshot_keep_process(snapshot, process_list->kill.victim);
    snapshot->run.host = host_name();
    const struct job_process *leader = leader_of(job);
    if (!leader)
        return;
    snapshot->run.name = snapshot_keep_text(snapshot, leader->image->family);
    snapshot->run.python = leader->image->python.layout->name;
    snapshot->run.pid = leader->image->start.pid;
    if (!process_has_exited(leader->image->process))
        snapshot->limit = leader->limit;
}

void process_list_mark(const struct process_list *process_list, struct marks *marks)
{
    for (int i = 0; i < KILL_LINES_MAX; i++)
        mark(marks, process_list->kill.lines[i].key.frame);
}
