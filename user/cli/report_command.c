#include "cli/report_command.h"

#include <signal.h>

#include "base/log.h"
#include "cli/live_view.h"
#include "cli/notes.h"
#include "cli/output.h"
#include "cli/recorded_runs.h"
#include "cli/stop_signals.h"
#include "recording/load.h"
#include "report/wording.h"

/* Prints the losses and caveats on stderr, except those that the summary shows itself. */
static void note_gaps(const struct snapshot *snapshot, const struct options *options)
{
    note_losses(&snapshot->totals, &(struct totals){0});
    if (options->format != &summary_format || options->view != VIEW_LIVE)
        note_kill(snapshot, &(int64_t){0});
    if (options->shows_holders && options->format != &summary_format)
        note_holders(snapshot);
    if (options->shows_holders || (options->format == &summary_format && options->view == VIEW_LIVE))
        return;
    g_auto(GStrv) caveats = describe_caveats(snapshot);
    for (char **caveat = caveats; *caveat; caveat++)
        log_line("note: %s", *caveat);
    (options->shows_gpu ? note_gpus : note_why_empty)(snapshot, options->view);
}

static bool write_report(const struct recorded_runs *runs, const struct options *options,
                         struct output *output, GError **error)
{
    note_gaps(runs->snapshot, options);
    output_set_ranges(output, runs->ranges);
    output_write_last(output, runs->snapshot);
    while (output_wait_briefly(output, 0))
        continue;
    if (!output_finish(output, error) && error_is(*error, ERROR_CLOSED_PIPE))
        g_clear_error(error);
    return !*error;
}

static bool show_in_top(const struct snapshot *snapshot, const struct options *options, GError **error)
{
    stop_signals_catch();
    scoped(live_view) view = live_view_new(options, error);
    if (!view)
        return false;
    live_view_show(view, snapshot, TOP_RECORDING);
    live_view_wait(view);
    return true;
}

int report_command(const struct options *options, GError **error)
{
    signal(SIGPIPE, SIG_IGN);
    log_allow_progress();
    struct options chosen = *options;
    bool is_output_safe = recordings_check_not_output(options->recordings, options->output, error) &&
                          recordings_check_not_output(options->bases, options->output, error);
    scoped(output) output = is_output_safe ? output_open(&chosen, error) : NULL;
    scoped(recorded_runs) runs = output ? recorded_runs_load(&chosen, error) : NULL;
    if (!runs)
        return error_is(*error, ERROR_TOO_SHORT) && has_limits(&options->limits) ? EXIT_CHECK_UNDECIDED
                                                                                 : EXIT_FAILURE;
    if (options->has_top && !show_in_top(runs->snapshot, &chosen, error))
        return EXIT_FAILURE;
    if ((!options->has_top || options->output) && !write_report(runs, &chosen, output, error))
        return EXIT_FAILURE;
    return check_limits(&options->limits, runs->snapshot, chosen.shows_gpu);
}
