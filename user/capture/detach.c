#include "capture/detach.h"

#include "inject/install.h"
#include "probe/attach_plan.h"
#include "proc/tree.h"

static bool detach_from(struct detach_request *request, const struct process *process, GError **error)
{
    scoped(attach_plan) plan =
        process_borrows_memory(process) ? NULL : attach_plan_open(request->finder, process, NULL);
    if (!plan)
        return true;
    GError **if_taken = request->passes_over_others ? NULL : error;
    scoped_fd lock = shim_lock(process, false, if_taken);
    if (lock < 0 || !shim_check_unused(plan->shim_plan, process, if_taken))
        return request->passes_over_others;
    bool was_in = false;
    if (!shim_remove(plan->shim_plan, process, &was_in, error))
        return false;
    request->removed += was_in;
    return true;
}

/* A process's children are listed after its own gate is out, so that no fork comes too late to be found. */
void detach_processes(struct detach_request *request, const GArray *pids)
{
    g_autoptr(GArray) queue = g_array_copy((GArray *)pids);
    g_autoptr(GArray) orphans = request->with_descendants ? process_tree_orphans() : NULL;
    g_autoptr(GHashTable) seen = g_hash_table_new(NULL, NULL);
    for (guint i = 0; i < queue->len; i++) {
        pid_t pid = g_array_index(queue, pid_t, i);
        scoped(process) process =
            g_hash_table_add(seen, GINT_TO_POINTER(pid)) ? process_open(pid, NULL) : NULL;
        if (!process)
            continue;
        g_autoptr(GError) error = NULL;
        if (!detach_from(request, process, &error) && process_has_memory(process) &&
            !error_is(error, ERROR_NO_PROCESS))
            g_ptr_array_add(request->failures, g_strdup(error->message));
        g_autoptr(GArray) children = request->with_descendants ? process_offspring(process, orphans) : NULL;
        if (children)
            g_array_append_vals(queue, children->data, children->len);
    }
}
