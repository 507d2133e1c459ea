#include "cli/recorded_runs.h"

#include "cli/time_ranges.h"
#include "profile/difference.h"
#include "profile/merge.h"
#include "profile/warm_up.h"
#include "recording/history.h"
#include "recording/load.h"

#define STACK_NODES_MAX 16000000
/* A snapshot can stand for the end of the warm-up if it is at most this share of the remaining time later. */
#define WARM_UP_SLACK_SHARE 0.2
/* A snapshot that was meant for that very moment can be this early. */
#define EARLY_SECONDS 0.1

static struct reported_run *run_at(const struct recorded_runs *all, guint index)
{
    return &g_array_index(all->runs, struct reported_run, index);
}

static void run_clear(gpointer pointer)
{
    struct reported_run *run = pointer;
    snapshot_free(run->last);
    snapshot_free(run->base);
    g_clear_pointer(&run->history, g_array_unref);
    g_bytes_unref(run->original);
}

void recorded_runs_free(struct recorded_runs *all)
{
    if (!all)
        return;
    time_ranges_free(all->ranges);
    snapshot_free(all->merged);
    g_array_unref(all->runs);
    stack_table_free(all->stacks);
    g_free(all);
}

/* Removes the snapshot of this run from the array and returns it, or returns NULL. */
static struct snapshot *take_same_run(GPtrArray *snapshots, const struct snapshot *wanted)
{
    for (guint i = 0; i < snapshots->len; i++) {
        if (g_str_equal(((const struct snapshot *)snapshots->pdata[i])->run.id, wanted->run.id))
            return g_ptr_array_steal_index(snapshots, i);
    }
    return NULL;
}

static bool check_base(const struct snapshot *snapshot, const struct snapshot *base,
                       const struct options *options, GError **error)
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
    return true;
}

static bool find_bases(struct recorded_runs *all, const struct options *options, GError **error)
{
    g_autoptr(GPtrArray) bases = recordings_load(options->bases, all->stacks, error);
    for (guint i = 0; bases && i < all->runs->len; i++) {
        struct reported_run *run = run_at(all, i);
        run->base = take_same_run(bases, run->last);
        if (!check_base(run->last, run->base, options, error))
            return false;
    }
    return bases && (!bases->len ||
                     fail(error, "a --base is of a run that is not among the recordings; leave it out"));
}

static struct snapshot *base_after_warm_up(const struct reported_run *run, double seconds,
                                           struct stack_table *stacks)
{
    double latest = seconds + WARM_UP_SLACK_SHARE * (run->last->watched_seconds - seconds);
    struct snapshot *base = NULL;
    for (guint i = 0; i < run->history->len && !base; i++) {
        const struct snapshot_file *file = history_file(run->history, i);
        if (file->seconds >= seconds - EARLY_SECONDS && file->seconds <= latest)
            base = history_read(file, run->last->run.id, stacks);
    }
    base = base ? base : snapshot_estimate_at(run->last, seconds);
    for (struct snapshot *part = base; part; part = part->gpu)
        part->base_name = "the warm-up";
    return base;
}

static bool find_warm_ups(struct recorded_runs *all, const struct options *options, GError **error)
{
    for (guint i = 0; i < all->runs->len; i++) {
        struct reported_run *run = run_at(all, i);
        if (options->warm_up_seconds >= run->last->watched_seconds)
            return fail_as(error, ERROR_TOO_SHORT,
                           "the recording of %s has %.1f s, and --warm-up would leave nothing of it",
                           run->last->run.name, run->last->watched_seconds);
        run->base = base_after_warm_up(run, options->warm_up_seconds, all->stacks);
        if (run->base->is_base_estimated && (options->view != VIEW_LIVE || options->shows_holders))
            return fail(error, "this view needs a snapshot from the end of the warm-up; record with -i and "
                               "-o, or give --warm-up when you profile");
        if (!run->base->is_base_estimated && !check_base(run->last, run->base, options, error))
            return false;
    }
    return true;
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

static void subtract_and_merge(struct recorded_runs *all)
{
    g_autoptr(GPtrArray) parts = g_ptr_array_new();
    for (guint i = 0; i < all->runs->len; i++) {
        struct reported_run *run = run_at(all, i);
        if (run->base) {
            log_info("subtracting the snapshot at %.1f s from the one at %.1f s", run->base->watched_seconds,
                     run->last->watched_seconds);
            snapshot_subtract(run->last, run->base);
        }
        g_ptr_array_add(parts, run->last);
    }
    log_info("reporting on %u run%s", parts->len, parts->len == 1 ? "" : "s");
    if (parts->len > 1) {
        log_progress(short_text("merging %u recordings", parts->len).text);
        all->merged = snapshots_merge(parts);
        log_progress(NULL);
    }
    all->snapshot = all->merged ? all->merged : parts->pdata[0];
}

struct recorded_runs *recorded_runs_load(struct options *options, GError **error)
{
    scoped(recorded_runs) all = g_new(struct recorded_runs, 1);
    *all = (struct recorded_runs){.stacks = stack_table_new(STACK_NODES_MAX),
                                  g_array_new(FALSE, FALSE, sizeof(struct reported_run))};
    g_array_set_clear_func(all->runs, run_clear);
    g_autoptr(GPtrArray) parts = recordings_load(options->recordings, all->stacks, error);
    if (!parts || !choose_view(options, parts, error))
        return NULL;
    bool wants_ranges = options->format == &html_format;
    while (parts->len) {
        struct reported_run run = {.last = g_ptr_array_steal_index(parts, 0)};
        run.history =
            wants_ranges || options->warm_up_seconds ? history_of(run.last, options->recordings) : NULL;
        wants_ranges = wants_ranges && run.history->len;
        run.original =
            wants_ranges ? report_render(write_pprof, run.last, &(struct report_options){0}) : NULL;
        g_array_append_val(all->runs, run);
    }
    if ((options->bases->len && !find_bases(all, options, error)) ||
        (options->warm_up_seconds && !find_warm_ups(all, options, error)))
        return NULL;
    subtract_and_merge(all);
    all->ranges = wants_ranges ? time_ranges_new(all->runs, all->stacks) : NULL;
    return g_steal_pointer(&all);
}
