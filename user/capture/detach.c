#include "capture/detach.h"

#include "inject/install.h"
#include "probe/attach_plan.h"
#include "proc/tree.h"

static bool detach_from(struct detach_request *request, const struct process *process, GError **error)
{
    scoped(attach_plan) plan =
        process_shares_parent_memory(process) ? NULL : attach_plan_open(request->finder, process, NULL);
    if (!plan)
        return true;
    GError **lock_error = request->skips_locked ? NULL : error;
    scoped_fd lock = shim_lock(process, false, lock_error);
    if (lock < 0 || !shim_check_unused(plan->shim_plan, process, lock_error))
        return request->skips_locked;
    bool was_installed = false;
    if (!shim_remove(plan->shim_plan, process, &was_installed, error))
        return false;
    request->removed += was_installed;
    return true;
}

static enum tree_step visit(void *context, struct tree_node node G_GNUC_UNUSED, const struct process *process)
{
    struct detach_request *request = context;
    g_autoptr(GError) error = NULL;
    if (process && !detach_from(request, process, &error) && process_has_memory(process) &&
        !error_is(error, ERROR_NO_PROCESS))
        g_ptr_array_add(request->failures, g_strdup(error->message));
    return TREE_DESCEND;
}

/*
 * The walk lists a process's children only after its shim has been removed, so a child that inherits the shim
 * cannot be missed.
 */
void detach_processes(struct detach_request *request, const GArray *pids)
{
    process_tree_walk(pids, request->with_descendants ? TREE_CHILDREN_AND_ORPHANS : TREE_ROOTS_ONLY, visit,
                      request);
}
