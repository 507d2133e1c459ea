#include "capture/cgroup_discovery.h"

#include <sys/stat.h>

#include "base/duty_cycle.h"
#include "base/log.h"
#include "base/thread.h"
#include "probe/attach_plan.h"
#include "proc/cgroup.h"

/* The limit is applied to CPU time. */
static const struct duty_limit listing_limit = {.idle_ratio = 200, .idle_us_max = 5LL * G_USEC_PER_SEC};

/* A program may load Python late, so it is examined again after half its age, or at most this long. */
#define RETRY_US_MAX (60LL * G_USEC_PER_SEC)
/* A service's cgroup is removed and made again when it restarts. */
#define ABSENCE_US (10LL * G_USEC_PER_SEC)

/* A process that was not Python when it was last examined. */
struct ignored_process {
    ino_t executable; /* the inode of its program, which an exec changes */
    gint64 retry_us;
};

struct cgroup_discovery {
    GPtrArray *directories;
    struct module_finder *finder;
    GHashTable *ignored_processes; /* by pid */
    struct duty_cycle last_listing;
    gint64 listed_us, seen_us; /* the last listing, and the last that found a cgroup */
};

struct found_process {
    pid_t pid;
    double started_seconds;
};

static GHashTable *ignored_processes_new(void)
{
    return g_hash_table_new_full(NULL, NULL, NULL, g_free);
}

struct cgroup_discovery *cgroup_discovery_new(const GPtrArray *paths, GError **error)
{
    scoped(cgroup_discovery) discovery = g_new(struct cgroup_discovery, 1);
    *discovery = (struct cgroup_discovery){g_ptr_array_new_with_free_func(g_free), attach_plan_finder_new(),
                                           .ignored_processes = ignored_processes_new()};
    for (guint i = 0; i < paths->len; i++) {
        char *directory = cgroup_find(paths->pdata[i], error);
        if (!directory)
            return NULL;
        g_ptr_array_add(discovery->directories, directory);
    }
    return g_steal_pointer(&discovery);
}

void cgroup_discovery_free(struct cgroup_discovery *discovery)
{
    if (!discovery)
        return;
    g_hash_table_unref(discovery->ignored_processes);
    module_finder_free(discovery->finder);
    g_ptr_array_unref(discovery->directories);
    g_free(discovery);
}

bool cgroup_discovery_is_due(const struct cgroup_discovery *discovery)
{
    return duty_cycle_is_due(discovery->last_listing, listing_limit);
}

bool cgroup_discovery_has_lost_all(const struct cgroup_discovery *discovery)
{
    return discovery->listed_us - discovery->seen_us >= ABSENCE_US;
}

static ino_t executable_of(pid_t pid)
{
    g_autofree char *path = g_strdup_printf("/proc/%d/exe", pid);
    struct stat status;
    return stat(path, &status) == 0 ? status.st_ino : 0;
}

/* A Python that cannot be probed is found too: its pages can be followed, and the attach will say what is
 * wrong. */
static void examine(struct cgroup_discovery *discovery, pid_t pid, struct ignored_process *ignored,
                    GArray *found, GError **warning)
{
    g_autoptr(GError) error = NULL;
    scoped(process) process = process_open(pid, &error);
    scoped(attach_plan) plan = process ? attach_plan_open(discovery->finder, process, &error) : NULL;
    double age = process ? process_age_seconds(process) : (double)RETRY_US_MAX;
    gint64 now = g_get_monotonic_time();
    ignored->retry_us = now + (gint64)MIN(age / 2 * G_USEC_PER_SEC, RETRY_US_MAX);
    if (plan || (process && error_is(error, ERROR_FAILED)))
        g_array_append_vals(found, &(struct found_process){pid, (double)now / G_USEC_PER_SEC - age}, 1);
    else if (!*warning && (error_is(error, ERROR_DENIED) || error_is(error, ERROR_FAILED)))
        *warning = g_steal_pointer(&error);
}

/* Start times are only exact to a clock tick. Within one tick, a parent usually has the lower pid. */
static int oldest_first(gconstpointer left, gconstpointer right)
{
    const struct found_process *a = left, *b = right;
    double gap = (a->started_seconds - b->started_seconds) * (double)sysconf(_SC_CLK_TCK);
    return gap > 0.5 ? 1 : gap < -0.5 ? -1 : a->pid - b->pid;
}

static GArray *find_among(struct cgroup_discovery *discovery, const GArray *pids,
                          const struct bpf_handle *bpf, GError **warning)
{
    GArray *found = g_array_new(FALSE, FALSE, sizeof(struct found_process));
    g_autoptr(GHashTable) before = discovery->ignored_processes;
    discovery->ignored_processes = ignored_processes_new();
    for (guint i = 0; i < pids->len; i++) {
        pid_t pid = g_array_index(pids, pid_t, i);
        gpointer key = GINT_TO_POINTER(pid);
        if (!pid && !*warning)
            fail(warning,
                 "some processes of the cgroup are in another PID namespace, and are left out; run on "
                 "the host, or with --pid=host or hostPID");
        if (!pid || g_hash_table_contains(discovery->ignored_processes, key) ||
            (bpf && bpf_handle_follows(bpf, pid)))
            continue;
        const struct ignored_process *known = bpf ? g_hash_table_lookup(before, key) : NULL;
        struct ignored_process ignored = {executable_of(pid), known ? known->retry_us : 0};
        if (!known || known->executable != ignored.executable || g_get_monotonic_time() >= known->retry_us)
            examine(discovery, pid, &ignored, found, warning);
        g_hash_table_insert(discovery->ignored_processes, key, g_memdup2(&ignored, sizeof(ignored)));
    }
    g_array_sort(found, oldest_first);
    return found;
}

GArray *cgroup_discovery_run(struct cgroup_discovery *discovery, const struct bpf_handle *bpf,
                             GError **warning)
{
    double cpu_seconds_before = thread_cpu_seconds();
    discovery->listed_us = g_get_monotonic_time();
    GArray *pids = g_array_new(FALSE, FALSE, sizeof(pid_t));
    for (guint i = 0; i < discovery->directories->len; i++) {
        if (cgroup_list(discovery->directories->pdata[i], pids))
            discovery->seen_us = discovery->listed_us;
    }
    g_autoptr(GArray) found = find_among(discovery, pids, bpf, warning);
    module_finder_close_files(discovery->finder);
    g_array_set_size(pids, 0);
    for (guint i = 0; i < found->len; i++)
        g_array_append_val(pids, g_array_index(found, struct found_process, i).pid);
    gint64 cpu_us = (gint64)((thread_cpu_seconds() - cpu_seconds_before) * G_USEC_PER_SEC);
    /* After a find, the next listing is due at once, because a job that is starting up brings more processes.
     */
    discovery->last_listing = (struct duty_cycle){discovery->listed_us, found->len ? 0 : cpu_us};
    if (found->len)
        log_info("found %u new Python processes in the cgroup", found->len);
    return pids;
}
