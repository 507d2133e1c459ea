#include "cli/scan_command.h"

#include <signal.h>

#include "base/descriptor.h"
#include "base/log.h"
#include "capture/cgroup_discovery.h"
#include "capture/find_python.h"
#include "cli/notes.h"
#include "cli/output.h"
#include "cli/stop_signals.h"
#include "cli/terminal.h"

#define POLL_US 10000
#define POLLS_PER_STATUS 20
/* Without a terminal, progress is printed as ordinary lines, and so much less often. */
#define POLLS_PER_LINE 1000

bool await_scan(struct scanner *scanner)
{
    bool is_terminal = log_is_terminal();
    for (unsigned polls = 1; scanner_is_running(scanner); polls++) {
        if (stop_signals_count())
            scanner_cancel(scanner);
        if (polls % (is_terminal ? POLLS_PER_STATUS : POLLS_PER_LINE) == 0)
            note_scan_progress(scanner_status(scanner), is_terminal);
        g_usleep(POLL_US);
    }
    log_clear_status();
    return !stop_signals_count();
}

static bool check_targets(const struct options *options, GError **error)
{
    scoped(module_finder) finder = attach_plan_finder_new();
    for (guint i = 0; i < options->pids->len; i++) {
        scoped(process) process = find_python(finder, g_array_index(options->pids, pid_t, i),
                                              options->settings.bpf.follow_children, error);
        if (!process)
            return false;
    }
    return true;
}

/* Returns the pids to scan, which the caller unrefs, or NULL with `error` set. */
static GArray *find_targets(const struct options *options, GError **error)
{
    if (!options->settings.cgroups->len)
        return check_targets(options, error) ? g_array_ref(options->pids) : NULL;
    scoped(cgroup_discovery) discovery =
        check_proc_is_ours(error) ? cgroup_discovery_new(options->settings.cgroups, error) : NULL;
    if (!discovery)
        return NULL;
    g_autoptr(GError) warning = NULL;
    g_autoptr(GArray) pids = cgroup_discovery_run(discovery, NULL, &warning);
    if (warning)
        log_line("warning: %s", warning->message);
    if (!pids->len)
        fail(error, "no Python runs in the cgroup; to wait for one, give -i");
    return pids->len ? g_steal_pointer(&pids) : NULL;
}

static bool scan_once(const struct options *options, GError **error)
{
    g_autoptr(GArray) pids = find_targets(options, error);
    scoped(output) output = pids ? output_open(options, error) : NULL;
    if (!output)
        return false;
    stop_signals_catch();
    allow_many_descriptors();
    scoped(scanner) scanner = scanner_new(options->settings.merges_workers);
    scanner_start(scanner, (struct scan_request){
                               .nodes = process_tree_list(pids, options->settings.bpf.follow_children)});
    log_line("attached to process %d; scanning its objects while it keeps running",
             g_array_index(pids, pid_t, 0));
    bool is_complete = await_scan(scanner);
    scanner_collect(scanner);

    scoped(snapshot) snapshot = scanner_snapshot(scanner);
    if (snapshot->holders->stats.gaps[GAP_NEAR_LIMIT] && !snapshot->holders->stats.bytes)
        return fail(error, NEAR_OOM_MESSAGE);
    if (is_complete && !snapshot->holders->stats.bytes)
        return fail(error, "the target's interpreter has not started, or has ended; scan it while it runs");
    bool is_on_screen = options->format == &summary_format && output_is_terminal(output);
    output_write_last(output, snapshot);
    while (output_wait_briefly(output, MIN(stop_signals_count(), 1)))
        continue;
    bool is_written = output_finish(output, error);
    if (is_on_screen || error_is(*error, ERROR_CLOSED_PIPE))
        return is_written;
    g_autoptr(GBytes) summary =
        !is_written || log_is_terminal() ? render_summary_for_stderr(snapshot, options) : NULL;
    if (summary)
        log_text(summary);
    else
        note_holders(snapshot);
    return is_written;
}

int scan_command(const struct options *options, GError **error)
{
    signal(SIGPIPE, SIG_IGN);
    if (!scan_once(options, error) && !error_is(*error, ERROR_CLOSED_PIPE))
        return EXIT_FAILURE;
    g_clear_error(error);
    return EXIT_SUCCESS;
}
