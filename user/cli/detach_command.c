#include "cli/detach_command.h"

#include "base/log.h"
#include "capture/detach.h"
#include "capture/find_python.h"

int detach_command(const struct options *options, GError **error)
{
    bool with_children = options->settings.bpf.follow_children;
    for (guint i = 0; i < options->pids->len; i++) {
        if (!check_runs_python(g_array_index(options->pids, pid_t, i), with_children, false, error))
            return EXIT_FAILURE;
    }
    scoped(module_finder) finder = attach_plan_finder_new();
    g_autoptr(GPtrArray) failures = g_ptr_array_new_with_free_func(g_free);
    struct detach_request request = {finder, with_children, .failures = failures};
    detach_processes(&request, options->pids);
    if (request.removed)
        log_line("removed the injected allocator hooks from %u %s", request.removed,
                 request.removed == 1 ? "process" : "processes");
    else if (!failures->len)
        log_line("found no injected allocator hooks to remove");
    for (guint i = 0; i < failures->len; i++)
        log_line("pyheapbpf: %s", (const char *)failures->pdata[i]);
    return failures->len ? EXIT_FAILURE : EXIT_SUCCESS;
}
