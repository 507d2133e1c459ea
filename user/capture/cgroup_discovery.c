#include "capture/cgroup_discovery.h"

#include <sys/stat.h>

#include "base/thread.h"
#include "probe/attach_plan.h"
#include "proc/cgroup.h"

#define REST_FACTOR 200
#define REST_US_MAX (5LL * G_USEC_PER_SEC)
/* A program may load Python late, so it is looked at again after half its age. */
#define LOOK_US_MAX (60LL * G_USEC_PER_SEC)
/* A service's cgroup is removed and made again when it restarts. */
#define ABSENCE_US (10LL * G_USEC_PER_SEC)

/* A process that was not Python at the last look. */
struct stranger {
    ino_t executable; /* another means an exec */
    gint64 look_us;
};

struct scout {
    GPtrArray *directories;
    struct module_finder *finder;
    GHashTable *strangers; /* by pid */
    gint64 due_us, seen_us, listed_us;
};

struct find {
    pid_t pid;
    double started_seconds;
};

static GHashTable *strangers_new(void)
{
    return g_hash_table_new_full(NULL, NULL, NULL, g_free);
}

struct scout *scout_new(const GPtrArray *paths, GError **error)
{
    scoped(scout) scout = g_new(struct scout, 1);
    *scout = (struct scout){g_ptr_array_new_with_free_func(g_free), program_finder_new(),
                            .strangers = strangers_new()};
    for (guint i = 0; i < paths->len; i++) {
        char *directory = cgroup_find(paths->pdata[i], error);
        if (!directory)
            return NULL;
        g_ptr_array_add(scout->directories, directory);
    }
    return g_steal_pointer(&scout);
}

void scout_free(struct scout *scout)
{
    if (!scout)
        return;
    g_hash_table_unref(scout->strangers);
    module_finder_free(scout->finder);
    g_ptr_array_unref(scout->directories);
    g_free(scout);
}

bool scout_is_due(const struct scout *scout)
{
    return g_get_monotonic_time() >= scout->due_us;
}

bool scout_has_lost_all(const struct scout *scout)
{
    return scout->listed_us - scout->seen_us >= ABSENCE_US;
}

static ino_t executable_of(pid_t pid)
{
    g_autofree char *path = g_strdup_printf("/proc/%d/exe", pid);
    struct stat status;
    return stat(path, &status) == 0 ? status.st_ino : 0;
}

/* A Python that cannot be probed counts too: its pages can be followed, and the job will say what is wrong.
 */
static void examine(struct scout *scout, pid_t pid, struct stranger *stranger, GArray *finds,
                    GError **trouble)
{
    g_autoptr(GError) error = NULL;
    scoped(process) process = process_open(pid, &error);
    scoped(program) program = process ? program_open(scout->finder, process, &error) : NULL;
    double age = process ? process_age_seconds(process) : (double)LOOK_US_MAX;
    gint64 now = g_get_monotonic_time();
    stranger->look_us = now + (gint64)MIN(age / 2 * G_USEC_PER_SEC, LOOK_US_MAX);
    if (program || (process && error_is(error, ERROR_FAILED)))
        g_array_append_vals(finds, &(struct find){pid, (double)now / G_USEC_PER_SEC - age}, 1);
    else if (!*trouble && (error_is(error, ERROR_DENIED) || error_is(error, ERROR_FAILED)))
        *trouble = g_steal_pointer(&error);
}

/* A start is known only to a tick, and within one a parent mostly has the lower id. */
static int eldest_first(gconstpointer left, gconstpointer right)
{
    const struct find *a = left, *b = right;
    double gap = (a->started_seconds - b->started_seconds) * (double)sysconf(_SC_CLK_TCK);
    return gap > 0.5 ? 1 : gap < -0.5 ? -1 : a->pid - b->pid;
}

static GArray *find_among(struct scout *scout, const GArray *pids, const struct kernel *kernel,
                          GError **trouble)
{
    GArray *finds = g_array_new(FALSE, FALSE, sizeof(struct find));
    g_autoptr(GHashTable) before = scout->strangers;
    scout->strangers = strangers_new();
    for (guint i = 0; i < pids->len; i++) {
        pid_t pid = g_array_index(pids, pid_t, i);
        gpointer key = GINT_TO_POINTER(pid);
        if (!pid && !*trouble)
            fail(trouble,
                 "some processes of the cgroup are in another PID namespace, and are left out; run on "
                 "the host, or with --pid=host or hostPID");
        if (!pid || g_hash_table_contains(scout->strangers, key) || (kernel && kernel_follows(kernel, pid)))
            continue;
        const struct stranger *known = kernel ? g_hash_table_lookup(before, key) : NULL;
        struct stranger stranger = {executable_of(pid), known ? known->look_us : 0};
        if (!known || known->executable != stranger.executable || g_get_monotonic_time() >= known->look_us)
            examine(scout, pid, &stranger, finds, trouble);
        g_hash_table_insert(scout->strangers, key, g_memdup2(&stranger, sizeof(stranger)));
    }
    g_array_sort(finds, eldest_first);
    return finds;
}

GArray *scout_look(struct scout *scout, const struct kernel *kernel, GError **trouble)
{
    double cpu_seconds_before = thread_cpu_seconds();
    scout->listed_us = g_get_monotonic_time();
    GArray *pids = g_array_new(FALSE, FALSE, sizeof(pid_t));
    for (guint i = 0; i < scout->directories->len; i++) {
        if (cgroup_list(scout->directories->pdata[i], pids))
            scout->seen_us = scout->listed_us;
    }
    g_autoptr(GArray) finds = find_among(scout, pids, kernel, trouble);
    module_finder_close_files(scout->finder);
    g_array_set_size(pids, 0);
    for (guint i = 0; i < finds->len; i++)
        g_array_append_val(pids, g_array_index(finds, struct find, i).pid);
    gint64 cpu_us = (gint64)((thread_cpu_seconds() - cpu_seconds_before) * G_USEC_PER_SEC);
    /* A job that is starting up should not wait for the time that its first processes took. */
    scout->due_us = finds->len ? 0 : scout->listed_us + MIN(REST_FACTOR * cpu_us, REST_US_MAX);
    return pids;
}
