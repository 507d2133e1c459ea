#include "capture/find_python.h"

#include "base/log.h"
#include "inject/install.h"
#include "proc/tree.h"

#define LOADING_TIMEOUT_US (G_USEC_PER_SEC * 6 / 10)
#define RETRY_US (G_USEC_PER_SEC / 100)
#define OTHER_PROFILER_TIMEOUT_US G_USEC_PER_SEC
#define YOUNG_PROCESS_SECONDS 2

struct search {
    struct module_finder *finder;
    struct process *found;
};

static enum tree_step check_descendant(void *context, struct tree_node node, const struct process *process)
{
    struct search *search = context;
    scoped(attach_plan) plan =
        process && node.parent ? attach_plan_open(search->finder, process, NULL) : NULL;
    search->found = plan ? process_open(node.pid, NULL) : NULL;
    return search->found ? TREE_STOP : TREE_DESCEND;
}

/* Returns the nearest descendant that runs Python, or NULL. */
static struct process *python_descendant(struct module_finder *finder, const struct process *ancestor)
{
    g_autoptr(GArray) roots =
        g_array_append_vals(g_array_new(FALSE, FALSE, sizeof(pid_t)), &ancestor->pid, 1);
    struct search search = {finder, NULL};
    process_tree_walk(roots, TREE_CHILDREN, check_descendant, &search);
    return search.found;
}

struct process *find_python(struct module_finder *finder, pid_t pid, bool with_children, GError **error)
{
    for (gint64 deadline = g_get_monotonic_time() + LOADING_TIMEOUT_US;; g_usleep(RETRY_US)) {
        g_autoptr(GError) failure = NULL;
        scoped(process) process = check_proc_is_ours(&failure) ? process_open(pid, &failure) : NULL;
        scoped(attach_plan) plan = process ? attach_plan_open(finder, process, &failure) : NULL;
        if (plan)
            return g_steal_pointer(&process);
        bool may_change = process && error_is(failure, ERROR_NOT_PYTHON);
        struct process *descendant = may_change && with_children ? python_descendant(finder, process) : NULL;
        if (descendant) {
            log_info("process %d is not Python, but its descendant %d is", pid, descendant->pid);
            return descendant;
        }
        if (!may_change || process_age_seconds(process) >= YOUNG_PROCESS_SECONDS ||
            g_get_monotonic_time() > deadline) {
            g_propagate_error(error, g_steal_pointer(&failure));
            return NULL;
        }
    }
}

/*
 * Waits for another profiler to release the process, since one that has just been killed takes a moment to
 * exit. If it stays, the attach reports that later.
 */
static void await_other_profiler(const struct process *process, const struct attach_plan *plan,
                                 bool can_share)
{
    for (gint64 deadline = g_get_monotonic_time() + OTHER_PROFILER_TIMEOUT_US;
         g_get_monotonic_time() < deadline; g_usleep(RETRY_US)) {
        scoped_fd lock = shim_lock(process, can_share, NULL);
        if (lock >= 0 && (can_share || shim_check_unused(plan->shim_plan, process, NULL)))
            return;
    }
}

bool check_runs_python(pid_t pid, bool with_children, bool only_reads, GError **error)
{
    scoped(module_finder) finder = attach_plan_finder_new();
    scoped(process) process = find_python(finder, pid, with_children, error);
    scoped(attach_plan) plan =
        process && process->pid == pid ? attach_plan_open(finder, process, NULL) : NULL;
    if (plan)
        await_other_profiler(process, plan, only_reads);
    return process != NULL;
}

bool any_main_thread_has_exited(const GArray *pids)
{
    for (guint i = 0; i < pids->len; i++) {
        scoped(process) process = process_open(g_array_index(pids, pid_t, i), NULL);
        if (process && process_live_thread(process) != process->pid)
            return true;
    }
    return false;
}

bool is_one_small_process(const GArray *pids)
{
    const uint64_t small_bytes_max = 1 << 30;
    scoped(process) process = pids->len == 1 ? process_open(g_array_index(pids, pid_t, 0), NULL) : NULL;
    g_autoptr(GArray) children = process ? process_children(process) : NULL;
    return process && !children->len && process_resident_bytes(process) < small_bytes_max;
}
