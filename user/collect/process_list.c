#include "collect/process_list.h"

#include "profile/lines.h"
#include "proc/limits.h"
#include "proc/identity.h"

/* Of kills this close together, as when a whole cgroup goes, the largest is the one to tell of. */
#define ONE_KILL_US (5LL * G_USEC_PER_SEC)

struct roster {
    GHashTable *limits; /* by the text of a /proc/PID/cgroup */
    struct oom_kill kill;
    struct snapshot *texts; /* of the kill */
};

struct roster *roster_new(void)
{
    struct roster *roster = g_new0(struct roster, 1);
    roster->limits = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, g_free);
    return roster;
}

void roster_free(struct roster *roster)
{
    if (!roster)
        return;
    snapshot_free(roster->texts);
    g_hash_table_unref(roster->limits);
    g_free(roster);
}

/* A node has hundreds of cgroups, and the drain must not wait for their files. */
void roster_read_limits(struct roster *roster, struct drain *drain, const struct job *job)
{
    g_autoptr(GHashTable) pids = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, NULL);
    drain_pause(drain);
    const GPtrArray *members = job_members(job);
    for (guint i = 0; i < members->len; i++) {
        struct member *member = members->pdata[i];
        image_renew_cgroups(member->image);
        if (member->state == IMAGE_RUNNING)
            g_hash_table_insert(pids, g_strdup(member->image->cgroups),
                                GUINT_TO_POINTER(member->image->start.pid));
    }
    drain_resume(drain);
    g_hash_table_remove_all(roster->limits);
    GHashTableIter iterator;
    g_hash_table_iter_init(&iterator, pids);
    for (gpointer cgroups, pid; g_hash_table_iter_next(&iterator, &cgroups, &pid);) {
        struct memory_limit limit = nearest_memory_limit(GPOINTER_TO_INT(pid), cgroups);
        g_hash_table_insert(roster->limits, g_strdup(cgroups), g_memdup2(&limit, sizeof(limit)));
    }
}

/* A cgroup may go with its last process, so one that has ended keeps the limit that it had. */
static void renew_limit(const struct roster *roster, struct member *member)
{
    if (member->state != IMAGE_RUNNING && member->limit.bytes)
        return;
    const struct memory_limit *known = g_hash_table_lookup(roster->limits, member->image->cgroups);
    member->limit =
        known ? *known : nearest_memory_limit((pid_t)member->image->start.pid, member->image->cgroups);
}

static struct process_facts facts_of(const struct member *member, struct snapshot *snapshot, bool with_labels)
{
    const struct image *image = member->image;
    g_autofree char *name = image_name(image), *container = container_of(image->cgroups);
    return snapshot_keep_facts(
        snapshot,
        (struct process_facts){with_labels && member->books ? payer_label(member->books->payer) : "", name,
                               host_name(), container, image->start.pid, MAX(image->rank, NO_RANK),
                               (int64_t)member->resident_bytes, member->limit});
}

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

static void note_kill(struct roster *roster, const struct snapshot *snapshot, struct process_facts victim)
{
    struct oom_kill kill = {++roster->kill.count, snapshot->time_us, .victim = victim};
    find_held_lines(&kill, snapshot);
    if (kill.time_us - roster->kill.time_us < ONE_KILL_US && kill.held_bytes < roster->kill.held_bytes)
        return;
    snapshot_free(roster->texts);
    roster->texts = snapshot_new();
    kill.victim = snapshot_keep_facts(roster->texts, victim);
    roster->kill = kill;
}

void roster_note_kills(struct roster *roster, const struct job *job, struct snapshot *snapshot,
                       bool with_labels)
{
    const GPtrArray *members = job_members(job);
    for (guint i = 0; i < members->len; i++) {
        struct member *member = members->pdata[i];
        if (!member->awaits_last_word)
            continue;
        renew_limit(roster, member);
        note_kill(roster, snapshot, facts_of(member, snapshot, with_labels));
    }
}

static void list_processes(const struct roster *roster, const struct job *job, struct snapshot *snapshot,
                           bool with_labels)
{
    const GPtrArray *members = job_members(job);
    for (guint i = 0; i < members->len; i++) {
        struct member *member = members->pdata[i];
        if (!member->books)
            continue;
        renew_limit(roster, member);
        struct process_facts facts = facts_of(member, snapshot, with_labels);
        g_array_append_val(snapshot->processes, facts);
        snapshot->watch.processes++;
        snapshot->watch.workers += g_strcmp0(member->image->role, "worker") == 0;
    }
}

/* The eldest Python process that the findings are about. */
static const struct member *leader_of(const struct job *job)
{
    const GPtrArray *members = job_members(job);
    for (guint i = 0; i < members->len; i++) {
        const struct member *member = members->pdata[i];
        if (member->books && member->image->program)
            return member;
    }
    return NULL;
}

void roster_describe(struct roster *roster, const struct job *job, struct snapshot *snapshot,
                     bool with_labels)
{
    list_processes(roster, job, snapshot, with_labels);
    snapshot->kill = roster->kill;
    snapshot->kill.victim = snapshot_keep_facts(snapshot, roster->kill.victim);
    snapshot->watch.host = host_name();
    const struct member *leader = leader_of(job);
    if (!leader)
        return;
    snapshot->watch.name = snapshot_keep_text(snapshot, leader->image->family);
    snapshot->watch.python = leader->image->python.layout->name;
    snapshot->watch.pid = leader->image->start.pid;
    if (!process_has_exited(leader->image->process))
        snapshot->limit = leader->limit;
}

void roster_mark(const struct roster *roster, struct marks *marks)
{
    for (int i = 0; i < KILL_LINES_MAX; i++)
        mark(marks, roster->kill.lines[i].key.frame);
}
