#include "capture/detach.h"

#include "probe/attach_plan.h"
#include "inject/install.h"
#include "proc/tree.h"

static bool withdraw_from(struct withdrawal *withdrawal, const struct process *process, GError **error)
{
    scoped(program) program =
        process_borrows_memory(process) ? NULL : program_open(withdrawal->finder, process, NULL);
    if (!program)
        return true;
    GError **if_taken = withdrawal->passes_over_others ? NULL : error;
    scoped_fd lock = gate_lock(process, false, if_taken);
    if (lock < 0 || !gate_check_unheard(program->plan, process, if_taken))
        return withdrawal->passes_over_others;
    bool was_in = false;
    if (!gate_remove(program->plan, process, &was_in, error))
        return false;
    withdrawal->removed += was_in;
    return true;
}

/* A process's children are listed after its own gate is out, so that no fork comes too late to be found. */
void withdraw(struct withdrawal *withdrawal, const GArray *pids)
{
    g_autoptr(GArray) queue = g_array_copy((GArray *)pids);
    g_autoptr(GArray) orphans = withdrawal->with_descendants ? process_list_orphans() : NULL;
    g_autoptr(GHashTable) seen = g_hash_table_new(NULL, NULL);
    for (guint i = 0; i < queue->len; i++) {
        pid_t pid = g_array_index(queue, pid_t, i);
        scoped(process) process =
            g_hash_table_add(seen, GINT_TO_POINTER(pid)) ? process_open(pid, NULL) : NULL;
        if (!process)
            continue;
        g_autoptr(GError) error = NULL;
        if (!withdraw_from(withdrawal, process, &error) && process_has_memory(process) &&
            !error_is(error, ERROR_NO_PROCESS))
            g_ptr_array_add(withdrawal->failures, g_strdup(error->message));
        g_autoptr(GArray) children =
            withdrawal->with_descendants ? process_offspring(process, orphans) : NULL;
        if (children)
            g_array_append_vals(queue, children->data, children->len);
    }
}
