#include "resources/cgroup_tracker.h"

#include "base/units.h"
#include "proc/cgroup.h"
#include "proc/cgroup_stat.h"
#include "proc/identity.h"
#include "proc/kernel_files.h"
#include "proc/process.h"
#include "resource_records.h"

/* A container's init and a few shells do not make its cgroup a shared one. */
#define OTHERS_BYTES_MAX (8 << 20)

struct cgroup_tracker {
    GArray *accounts;
    GStringChunk *texts;
};

struct cgroup_tracker *cgroup_tracker_new(void)
{
    struct cgroup_tracker tracker = {cgroup_accounts_new(), g_string_chunk_new(256)};
    return g_memdup2(&tracker, sizeof(tracker));
}

void cgroup_tracker_free(struct cgroup_tracker *tracker)
{
    g_array_unref(tracker->accounts);
    g_string_chunk_free(tracker->texts);
    g_free(tracker);
}

/* A process of another PID namespace is listed as 0, and its size cannot be read. */
static bool has_other_processes(const char *directory, GHashTable *job)
{
    g_autoptr(GArray) pids = g_array_new(FALSE, FALSE, sizeof(pid_t));
    cgroup_list(directory, pids);
    int64_t bytes = 0;
    for (guint i = 0; i < pids->len && bytes <= OTHERS_BYTES_MAX; i++) {
        pid_t pid = g_array_index(pids, pid_t, i);
        if (g_hash_table_contains(job, GINT_TO_POINTER(pid)))
            continue;
        scoped(process) process = process_open_directory(pid);
        g_autoptr(GString) status = process_entry(process, "status");
        bytes += pid && pid != getpid() ? (int64_t)status_bytes(status, "RssAnon") : INT32_MAX;
    }
    return bytes > OTHERS_BYTES_MAX;
}

static struct cgroup_account *find(const GArray *accounts, int64_t id)
{
    for (guint i = 0; i < accounts->len; i++) {
        if (cgroup_account_at(accounts, i)->id == id)
            return cgroup_account_at(accounts, i);
    }
    return NULL;
}

/* Appends a cgroup to the tracker's accounts, and moves its timelines there from `earlier`. */
static struct cgroup_account *add(struct cgroup_tracker *tracker, const GArray *earlier,
                                  const char *directory, const struct cgroup_usage *usage, int64_t ms)
{
    struct cgroup_account *before = find(earlier, usage->id);
    struct cgroup_account account = {host_name(), g_string_chunk_insert(tracker->texts, directory), usage->id,
                                     usage->version, .limit_bytes = usage->limit_bytes};
    for (enum cgroup_part part = 0; part < CGROUP_PARTS; part++) {
        account.parts[part] = before ? g_steal_pointer(&before->parts[part]) : NULL;
        if (account.parts[part])
            series_append_value(account.parts[part], ms, MAX(usage->bytes[part], 0));
        else if (usage->bytes[part] != PART_IS_UNKNOWN)
            account.parts[part] = series_new(ms, usage->bytes[part]);
    }
    g_array_append_val(tracker->accounts, account);
    return cgroup_account_at(tracker->accounts, tracker->accounts->len - 1);
}

/* Returns the id of the member's cgroup, or 0 if it cannot be read. */
static int64_t read_cgroup(struct cgroup_tracker *tracker, const GArray *earlier,
                           const struct cgroup_member *member, GHashTable *job, int64_t ms)
{
    struct cgroup_usage usage;
    g_autofree char *directory = cgroup_read_usage(member->pid, member->cgroups, &usage);
    if (directory && !find(tracker->accounts, usage.id))
        add(tracker, earlier, directory, &usage, ms)->is_shared = has_other_processes(directory, job);
    return directory ? usage.id : 0;
}

int64_t cgroup_tracker_poll(struct cgroup_tracker *tracker, const GArray *members, const GArray *tasks,
                            int64_t ms)
{
    g_autoptr(GHashTable) job = g_hash_table_new(NULL, NULL), ids = g_hash_table_new(g_str_hash, g_str_equal);
    for (guint i = 0; i < tasks->len; i++)
        g_hash_table_add(job, GUINT_TO_POINTER(g_array_index(tasks, struct task_record, i).pid));
    g_autoptr(GArray) earlier = tracker->accounts;
    tracker->accounts = cgroup_accounts_new();
    g_string_chunk_clear(tracker->texts);
    bool has_all = true;
    for (guint i = 0; i < members->len; i++) {
        const struct cgroup_member *member = &g_array_index(members, struct cgroup_member, i);
        if (!g_hash_table_contains(ids, member->cgroups))
            g_hash_table_insert(ids, member->cgroups,
                                GSIZE_TO_POINTER(read_cgroup(tracker, earlier, member, job, ms)));
        struct cgroup_account *account =
            find(tracker->accounts, (int64_t)GPOINTER_TO_SIZE(g_hash_table_lookup(ids, member->cgroups)));
        has_all &= account != NULL;
        if (account)
            account->job_bytes += member->own_bytes;
    }
    int64_t shared_bytes = 0;
    for (guint i = 0; i < tracker->accounts->len; i++) {
        struct cgroup_account *account = cgroup_account_at(tracker->accounts, i);
        int64_t total = cgroup_part_bytes(account, PART_UNRECLAIMABLE);
        account->job_bytes = account->is_shared ? MIN(account->job_bytes, total) : total;
        shared_bytes += cgroup_part_bytes(account, PART_SHARED);
    }
    g_auto(GStrv) machine = has_all ? NULL : lines_in("/proc", "meminfo");
    return machine ? number_after(machine, "Shmem:") << 10 : shared_bytes;
}

void cgroup_tracker_export(const struct cgroup_tracker *tracker, struct snapshot *snapshot)
{
    for (guint i = 0; i < tracker->accounts->len; i++)
        cgroup_accounts_add(snapshot->cgroups, cgroup_account_at(tracker->accounts, i), 0, snapshot->texts);
    cgroup_accounts_rank(snapshot->cgroups);
}
