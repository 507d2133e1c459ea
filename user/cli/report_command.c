#include "cli/report_command.h"

#include <signal.h>

#include "base/log.h"
#include "cli/notes.h"
#include "cli/output.h"
#include "profile/difference.h"
#include "profile/merge.h"
#include "recording/load.h"
#include "report/wording.h"

#define STACK_NODES_MAX 16000000

static const struct snapshot *same_run(const GPtrArray *snapshots, const struct snapshot *wanted)
{
    for (guint i = 0; i < snapshots->len; i++) {
        const struct snapshot *snapshot = snapshots->pdata[i];
        if (g_str_equal(snapshot->run.id, wanted->run.id))
            return snapshot;
    }
    return NULL;
}

static bool subtract(struct snapshot *snapshot, const struct snapshot *base, const struct options *options,
                     GError **error)
{
    if (!base)
        return fail(error,
                    "no --base is of the same run as the recording of %s (pid %" G_GINT64_FORMAT
                    "); each run counts from its own attach, so give an earlier file of that run",
                    snapshot->run.name, snapshot->run.pid);
    if (base->is_difference || snapshot->is_difference)
        return fail(
            error,
            "one of the recordings was itself written with --base; give two of the run's original snapshots");
    if (base->watched_seconds >= snapshot->watched_seconds)
        return fail(error,
                    "the --base snapshot is at %.1f s of the run and the recording at %.1f s; give an "
                    "earlier file as --base",
                    base->watched_seconds, snapshot->watched_seconds);
    if (options->shows_holders &&
        (!base->holders || holders_are_partial(base->holders) || holders_are_partial(snapshot->holders)))
        return fail(error,
                    "a partial scan cannot be compared with another; give other files, or leave out --base");
    if (options->shows_gpu && !base->gpu)
        return fail(error, "the --base snapshot has no GPU memory; give an earlier file of the same run");
    const struct snapshot *shown = options->shows_gpu ? snapshot->gpu : snapshot,
                          *earlier = options->shows_gpu ? base->gpu : base;
    if (options->view == VIEW_PEAK && shown->totals.bytes[VIEW_PEAK] <= earlier->totals.bytes[VIEW_PEAK])
        return fail(error, "the peak came before the --base snapshot; leave out --base, or use another view");
    log_info("subtracting the snapshot at %.1f s from the one at %.1f s", base->watched_seconds,
             snapshot->watched_seconds);
    snapshot_subtract(snapshot, base);
    return true;
}

static bool subtract_bases(const GPtrArray *parts, const struct options *options, struct stack_table *stacks,
                           GError **error)
{
    g_autoptr(GPtrArray) bases = recordings_load(options->bases, stacks, error);
    for (guint i = 0; bases && bases->len && i < parts->len; i++) {
        if (!subtract(parts->pdata[i], same_run(bases, parts->pdata[i]), options, error))
            return false;
    }
    return bases && (bases->len <= parts->len ||
                     fail(error, "a --base is of a run that is not among the recordings; leave it out"));
}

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

/*
 * Checks that every recording has the view. Without --view, it chooses holders if a recording is only a scan,
 * and GPU memory if every recording has that.
 */
static bool choose_view(struct options *options, const GPtrArray *parts, GError **error)
{
    bool all_have_gpus = true;
    for (guint i = 0; i < parts->len; i++) {
        options->shows_holders |= !options->has_view && snapshot_is_only_scan(parts->pdata[i]);
        all_have_gpus &= ((const struct snapshot *)parts->pdata[i])->gpu != NULL;
    }
    options->shows_gpu |= !options->has_view && all_have_gpus;
    if (options->shows_gpu && !all_have_gpus)
        return fail(error, "a recording has no GPU memory; make it with --view gpu");
    for (guint i = 0; i < parts->len; i++) {
        const struct snapshot *part = parts->pdata[i];
        if (options->shows_holders && !part->holders)
            return fail(error, "the recording of %s has no holders; make one with --view holders",
                        part->run.name);
        if (!options->shows_holders && snapshot_is_only_scan(part))
            return fail(error, "the recording of %s is one scan, with no stacks; use --view holders",
                        part->run.name);
    }
    return true;
}

static bool write_report(struct options *options, struct output *output, GError **error)
{
    scoped(stack_table) stacks = stack_table_new(STACK_NODES_MAX);
    g_autoptr(GPtrArray) parts = recordings_load(options->recordings, stacks, error);
    if (!parts || !choose_view(options, parts, error) || !subtract_bases(parts, options, stacks, error))
        return false;
    log_info("reporting on %u run%s", parts->len, parts->len == 1 ? "" : "s");
    scoped(snapshot) merged = parts->len > 1 ? snapshots_merge(parts) : NULL;
    const struct snapshot *snapshot = merged ? merged : parts->pdata[0];
    note_gaps(snapshot, options);
    output_write_last(output, snapshot);
    while (output_wait_briefly(output, 0))
        continue;
    return output_finish(output, error);
}

int report_command(const struct options *options, GError **error)
{
    signal(SIGPIPE, SIG_IGN);
    struct options chosen = *options;
    bool is_output_safe = recordings_check_not_output(options->recordings, options->output, error) &&
                          recordings_check_not_output(options->bases, options->output, error);
    scoped(output) output = is_output_safe ? output_open(&chosen, error) : NULL;
    if (output && write_report(&chosen, output, error))
        return EXIT_SUCCESS;
    if (!error_is(*error, ERROR_CLOSED_PIPE))
        return EXIT_FAILURE;
    g_clear_error(error);
    return EXIT_SUCCESS;
}
