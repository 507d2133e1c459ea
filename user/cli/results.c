#include "cli/results.h"

#include <assert.h>

#include "base/log.h"
#include "capture/holder_search.h"
#include "cli/notes.h"
#include "cli/scan_command.h"
#include "cli/terminal.h"

#define LAST_SCAN_WAIT_US (G_USEC_PER_SEC / 2)
#define LAST_SCAN_POLL_US 10000

struct results {
    const struct options *options;
    struct capture *capture;
    struct output *output;
    struct holder_search *search; /* NULL before the start, and if the job is not scanned */
    struct live_view *view;
    bool has_started;
    int check_status;

    /* What stderr has already said, so that each snapshot does not repeat it. */
    struct totals reported_losses;
    int64_t reported_kills;
    bool has_explained_empty, has_reported_slow_scan;
};

struct results *results_new(const struct options *options, struct capture *capture, struct output *output,
                            struct live_view *view)
{
    struct results *results = g_new(struct results, 1);
    *results = (struct results){.options = options, .capture = capture, .output = output, .view = view};
    return results;
}

void results_free(struct results *results)
{
    if (!results)
        return;
    holder_search_free(results->search);
    g_free(results);
}

void results_start(struct results *results)
{
    assert(!results->has_started);
    results->has_started = true;
    const struct options *options = results->options;
    if (options->scans)
        results->search = holder_search_new(results->capture,
                                            (struct holder_search_settings){options->settings.merges_workers,
                                                                            options->shows_holders,
                                                                            watched_seconds(options)});
}

static bool is_scanning(const struct results *results)
{
    return results->search && scanner_is_busy(holder_search_scanner(results->search));
}

static bool awaits_first_scan(const struct results *results)
{
    return results->options->shows_holders && !scanner_holders(holder_search_scanner(results->search));
}

/* Returns whether the result is a summary on a terminal. */
static bool shows_summary(const struct results *results)
{
    return results->options->format == &summary_format && output_is_terminal(results->output);
}

/* Returns whether the user sees the full summary beside stderr, so that the notes need not repeat it. */
static bool shows_verdicts(const struct results *results)
{
    return shows_summary(results) && results->options->view == VIEW_LIVE && log_is_terminal();
}

static struct snapshot *take_snapshot(struct results *results, enum snapshot_reason reason)
{
    struct snapshot *snapshot = capture_snapshot(results->capture, reason);
    if (results->search)
        holder_search_fill(results->search, snapshot);
    note_kill(snapshot, &results->reported_kills);
    return snapshot;
}

struct snapshot *results_preview(struct results *results)
{
    return take_snapshot(results, SNAPSHOT_PREVIEW);
}

static void write_snapshot(struct results *results)
{
    enum view view = results->options->view;
    scoped(snapshot) snapshot = take_snapshot(results, SNAPSHOT_INTERVAL);
    output_write(results->output, snapshot);
    if (output_reader_is_gone(results->output))
        return;
    if (!shows_verdicts(results) && snapshot->gpu)
        note_gpus(snapshot, view);
    else if (!shows_verdicts(results))
        (results->options->shows_holders ? note_holders : note_breakdown)(snapshot);
    note_losses(&snapshot->totals, &results->reported_losses);
    if (!results->has_explained_empty && !results->options->shows_holders && !snapshot->gpu)
        note_why_empty(snapshot, view);
    results->has_explained_empty = !snapshot->totals.bytes[view];
}

/* A running scan refers to frames that cannot be marked, so nothing is freed until it has finished. */
static void gc_if_due(struct results *results)
{
    if ((results->search && holder_search_is_scanning(results->search)) ||
        !capture_wants_gc(results->capture))
        return;
    scoped(marks) marks = marks_new();
    if (results->search)
        holder_search_mark(results->search, marks);
    capture_gc(results->capture, marks);
}

void results_poll(struct results *results)
{
    const struct options *options = results->options;
    if (results->search && holder_search_poll(results->search) && options->shows_holders &&
        options->interval_seconds && output_accepts_snapshot(results->output, false))
        write_snapshot(results);
    if (results->view && live_view_is_due(results->view)) {
        scoped(snapshot) snapshot = results_preview(results);
        live_view_show(results->view, snapshot, TOP_LIVE);
    }
    gc_if_due(results);
}

void results_show_status(struct results *results)
{
    if (results->options->shows_holders && is_scanning(results)) {
        note_scan_progress(scanner_status(holder_search_scanner(results->search)), true);
        return;
    }
    struct totals totals = capture_totals(results->capture);
    struct scanner_status scan = is_scanning(results) ? scanner_status(holder_search_scanner(results->search))
                                                      : (struct scanner_status){0};
    note_status(&totals, capture_slowdown(results->capture), capture_seconds(results->capture), scan);
}

void results_on_interval(struct results *results)
{
    if (!results->options->shows_holders) {
        if (output_accepts_snapshot(results->output, false))
            write_snapshot(results);
    } else if (!is_scanning(results)) {
        holder_search_scan(results->search);
    } else if (results->options->interval_seconds && !results->has_reported_slow_scan) {
        log_line("note: a scan takes longer than the interval, so snapshots come less often");
        results->has_reported_slow_scan = true;
    }
}

void results_on_request(struct results *results)
{
    g_autoptr(GError) error = NULL;
    if (!results->has_started || awaits_first_scan(results))
        log_line("note: SIGUSR1 came before there was anything to write");
    else if (results->view && output_is_terminal(results->output))
        log_line("warning: SIGUSR1 is ignored, because top has the terminal; press w, or give -o");
    else if (!output_start_series(results->output, &error))
        log_line("warning: SIGUSR1 is ignored: %s", error->message);
    else if (output_accepts_snapshot(results->output, true)) {
        capture_poll_pages_now(results->capture);
        write_snapshot(results);
    }
}

void results_on_oom_kill(struct results *results)
{
    if (output_takes_several(results->output) && !awaits_first_scan(results) &&
        output_accepts_snapshot(results->output, true))
        write_snapshot(results);
    else
        snapshot_free(take_snapshot(results, SNAPSHOT_INTERVAL));
}

/*
 * For the holders view, scans once more. There is no further scan if the target has ended, if the run has
 * failed, or if a signal came during the first scan; the snapshot then has the holders that were found so
 * far.
 */
static void scan_once_more(struct results *results, struct run_ending ending)
{
    struct scanner *scanner = holder_search_scanner(results->search);
    bool is_first = !scanner_holders(scanner);
    bool is_over = ending.target_has_ended || ending.has_failed || (is_first && ending.was_stopped);
    if (is_over || !is_first)
        scanner_cancel(scanner);
    if (!await_scan(scanner) || is_over)
        return;
    if (ending.was_stopped)
        log_line("scanning once more; press Ctrl-C again to use the previous scan instead");
    holder_search_poll(results->search);
    holder_search_scan(results->search);
    await_scan(scanner);
}

/* A scan in the background may delay the result only briefly. */
static void end_background_scan(struct results *results, struct run_ending ending)
{
    struct scanner *scanner = holder_search_scanner(results->search);
    gint64 deadline_us = g_get_monotonic_time() + LAST_SCAN_WAIT_US;
    while (!ending.target_has_ended && !ending.has_failed &&
           holder_search_is_worth_waiting(results->search) && scanner_is_running(scanner) &&
           g_get_monotonic_time() < deadline_us)
        g_usleep(LAST_SCAN_POLL_US);
    scanner_cancel(scanner);
    await_scan(scanner);
}

/* Takes the last snapshot. The probes are being removed by the time that it waits for a scan. */
static struct snapshot *take_last_snapshot(struct results *results, struct run_ending ending)
{
    if (results->search)
        holder_search_stop(results->search);
    struct snapshot *snapshot = capture_snapshot(results->capture, SNAPSHOT_LAST);
    if (!results->search)
        return snapshot;
    (results->options->shows_holders ? scan_once_more : end_background_scan)(results, ending);
    if (results->options->shows_holders)
        snapshot->time_us = g_get_real_time();
    holder_search_poll(results->search);
    holder_search_fill(results->search, snapshot);
    return snapshot;
}

/* Prints the closing notes. With `has_summary`, it leaves out what the summary is about to show. */
static void note_end(struct results *results, const struct snapshot *snapshot, struct run_ending ending,
                     bool has_summary)
{
    if (!has_summary)
        note_kill(snapshot, &results->reported_kills);
    struct job_stats stats = capture_job_stats(results->capture);
    note_processes(&stats);
    note_slowdown(capture_slowdown(results->capture));
    enum image_state state = capture_status(results->capture).ending;
    enum view view = results->options->view;
    if (!has_summary && !results->options->shows_holders)
        note_pauses(snapshot);
    if (!results->options->shows_holders)
        note_ending(snapshot, view,
                    state == IMAGE_RUNNING && ending.target_has_ended ? IMAGE_EXITING : state);
    if (!results->options->shows_holders && !snapshot->gpu) {
        note_result(snapshot, view, has_summary);
    } else if (!has_summary && (!log_is_terminal() || view != VIEW_LIVE)) {
        if (snapshot->gpu)
            note_gpus(snapshot, view);
        else
            note_holders(snapshot);
        note_native(snapshot);
    }
    note_losses(&snapshot->totals, &(struct totals){0});
}

static GBytes *write_with_notes(struct results *results, const struct snapshot *snapshot,
                                struct lifecycle *lifecycle, struct run_ending ending)
{
    /* A summary fills the screen, so the notes go before it. They follow any other kind of result. */
    bool is_on_screen = shows_summary(results);
    if (is_on_screen) {
        lifecycle_print_messages(lifecycle);
        note_end(results, snapshot, ending, shows_verdicts(results));
    }
    bool reader_is_gone = output_reader_is_gone(results->output);
    output_write_last(results->output, snapshot);
    if (is_on_screen || reader_is_gone)
        return NULL;
    lifecycle_print_messages(lifecycle);
    note_end(results, snapshot, ending, false);
    g_autoptr(GBytes) summary = render_summary_for_stderr(snapshot, results->options);
    if (!log_is_terminal())
        return g_steal_pointer(&summary);
    log_text(summary);
    return NULL;
}

GBytes *results_write_last(struct results *results, struct lifecycle *lifecycle, struct run_ending ending)
{
    assert(results->has_started);
    scoped(snapshot) snapshot = take_last_snapshot(results, ending);
    if (results->view && ending.target_has_ended)
        live_view_show(results->view, snapshot, TOP_ENDED);
    GBytes *summary = write_with_notes(results, snapshot, lifecycle, ending);
    results->check_status = check_limits(&results->options->limits, snapshot, results->options->shows_gpu);
    return summary;
}

int results_check_status(const struct results *results)
{
    return results->check_status;
}
