#include "cli/notes.h"

#include <inttypes.h>

#include "base/log.h"
#include "base/units.h"
#include "report/gpu_wording.h"
#include "report/holder_wording.h"
#include "report/wording.h"

/* A peak, or the memory of processes that ended, is not worth a note below this size. */
#define NOTABLE_PEAK_BYTES (4U << 20)
#define GROWING_HOLDERS_MAX 5
#define LONG_SCAN_SECONDS 0.5

/* Each follows "warning: lost N". */
static const char *const loss_descriptions[LOSSES] = {
    [LOSS_EVENTS] = "events: the profiler fell behind the job; live memory was recounted, but --view alloc "
                    "and peak may be off; raise --sample",
    [LOSS_BLOCKS] = "blocks: the table of sampled allocations was full, so they are left out; raise --sample",
    [LOSS_POOLS] = "pools of small objects: they could not be read or stored, so they are left out",
    [LOSS_CALLS] = "allocator calls: the kernel could not trace them, so some allocations may be missing, or "
                   "counted after they were freed",
    [LOSS_PROCESSES] =
        "processes: the job had more than 1023 at once, so they and their children are left out",
    [LOSS_FRAMES] =
        "samples' function names: their code objects could not be read, so they show as [unreadable frame]",
    [LOSS_STACKS] = "samples' stacks: an event was lost or the table of stacks was full, so they show as "
                    "[stack lost]; raise --sample",
    [LOSS_RESOURCES] =
        "tmpfs files or lists of threads and descriptors: the job has over a million files, or the "
        "kernel refused, so their growth may be missing",
};

static void append_scan_progress(GString *text, struct scanner_status status)
{
    g_string_append_printf(text, "scanning: %s objects in %s", as_count((double)status.objects).text,
                           as_duration(status.seconds).text);
    if (status.processes > 1)
        g_string_append_printf(text, ", process %u of %u", status.process, status.processes);
}

void note_status(const struct totals *totals, struct slowdown slowdown, double seconds,
                 struct scanner_status scan)
{
    unsigned whole = (unsigned)seconds;
    struct short_text live = as_size((double)totals->bytes[VIEW_LIVE]);
    g_autoptr(GString) text = g_string_new(NULL);
    g_string_printf(text, "%u:%02u:%02u  live %s  samples %" PRIu64 "  lost %" PRIu64, whole / 3600,
                    whole / 60 % 60, whole % 60, live.text, totals->samples, totals_lost(totals));
    if (slowdown.now)
        g_string_append_printf(text, "  slowdown %.2fx", slowdown.now);
    /* A brief scan would only make the line flicker. */
    if (scan.seconds >= LONG_SCAN_SECONDS)
        append_scan_progress(g_string_append(text, "  "), scan);
    log_status(text->str);
}

void note_breakdown(const struct snapshot *snapshot)
{
    const struct growth_breakdown *breakdown = &snapshot->breakdown;
    g_autofree char *terms = describe_breakdown(breakdown, true);
    g_autoptr(GString) line = g_string_append(g_string_new("memory use changed by "), terms);
    if (growth_breakdown_is_stale(snapshot))
        g_string_append_printf(line, "; this and the page counts were read %.2f s earlier",
                               breakdown->age_seconds);
    if (breakdown->ended >= NOTABLE_PEAK_BYTES)
        g_string_append_printf(line, "; processes that exited also released %s",
                               as_size((double)breakdown->ended).text);
    if (breakdown->is_unsettled)
        g_string_append(line, "; approximate, because processes started or exited while it was read");
    log_verbose("%s", line->str);
}

void note_processes(const struct job_stats *stats)
{
    if (stats->at_attach + stats->started <= 1)
        return;
    g_autoptr(GString) line = g_string_new(NULL);
    g_string_printf(line, "processes: %" PRIu64 " at attach, %" PRIu64 " started, %" PRIu64 " ended",
                    stats->at_attach, stats->started, stats->ended);
    if (stats->gap_count)
        g_string_append_printf(line, "; new ones ran untracked for %.1f ms (median), %.1f ms at most",
                               job_stats_median_gap(stats) * 1000, stats->worst_gap * 1000);
    log_verbose("%s", line->str);
    struct short_text size = as_size((double)stats->largest_ended_bytes);
    if (stats->largest_ended_bytes >= NOTABLE_PEAK_BYTES)
        log_line(
            "note: %s held %s when it ended; processes that have ended appear only in --view peak and alloc",
            stats->largest_ended, size.text);
}

void note_slowdown(struct slowdown slowdown)
{
    if (slowdown.overall)
        log_verbose("slowdown: about %.2fx in process %d, which was slowed the most", slowdown.overall,
                    slowdown.overall_pid);
}

void note_pauses(const struct snapshot *snapshot)
{
    g_autofree char *text = snapshot->run.paused_seconds ? describe_pauses(snapshot) : NULL;
    if (text)
        log_line("note: %c%s", g_ascii_tolower(*text), text + 1);
}

void note_losses(const struct totals *totals, struct totals *reported)
{
    for (enum loss loss = 0; loss < LOSSES; loss++) {
        if (totals->losses[loss] > reported->losses[loss])
            log_line("warning: lost %" PRIu64 " %s", totals->losses[loss], loss_descriptions[loss]);
    }
    *reported = *totals;
}

void note_kill(const struct snapshot *snapshot, int64_t *reported)
{
    g_autofree char *kill = snapshot->kill.count > *reported ? describe_kill(snapshot, true) : NULL;
    if (kill)
        log_line("warning: %s", kill);
    *reported = snapshot->kill.count;
}

void note_why_empty(const struct snapshot *snapshot, enum view view)
{
    if (snapshot->totals.bytes[view] || (view == VIEW_LIVE && snapshot->resources->len))
        return;
    g_autofree char *reason = explain_empty(snapshot, view);
    log_line("the result is empty: %s", reason);
}

static bool has_pooled_bytes(const struct snapshot *snapshot, enum view view)
{
    for (guint i = 0; i < snapshot->entries->len; i++) {
        const struct entry *entry = snapshot_entry(snapshot, i);
        /* Every profile has a few new pools, so they get a note only above 1% of the total. */
        if (entry->kind == KIND_POOLED_OBJECTS && entry->bytes[view] > snapshot->totals.bytes[view] / 100)
            return true;
    }
    return false;
}

void note_ending(const struct snapshot *snapshot, enum view view, enum image_state state)
{
    static const char *const moments[] = {
        [IMAGE_SHUT_DOWN] = "the target exited; the result is as of the start of the interpreter's shutdown",
        [IMAGE_EXITING] = "the target exited or was killed; the result is as of its last moment",
        [IMAGE_REPLACED] = "the target started another program (exec); the result is as of that moment",
        [IMAGE_GONE] = "the target exited; the result is as of its last moment",
    };
    if (state == IMAGE_RUNNING)
        return;
    log_line("%s", moments[state]);
    const struct totals *totals = snapshot->gpu ? &snapshot->gpu->totals : &snapshot->totals;
    uint64_t peak = totals->bytes[VIEW_PEAK];
    struct short_text size = as_size((double)peak);
    if (view == VIEW_LIVE && peak >= NOTABLE_PEAK_BYTES && totals->bytes[VIEW_LIVE] < peak / 2)
        log_line("note: by then it held far less than its peak of %s; --view %s shows that", size.text,
                 (snapshot->gpu ? gpu_view_keys : view_keys)[VIEW_PEAK]);
}

void note_native(const struct snapshot *snapshot)
{
    g_auto(GStrv) caveats = describe_native_gaps(snapshot);
    for (char **caveat = caveats; *caveat; caveat++)
        log_line("note: %s", *caveat);
}

void note_result(const struct snapshot *snapshot, enum view view, bool has_summary)
{
    const struct totals *totals = &snapshot->totals;
    if (!has_summary)
        note_why_empty(snapshot, view);
    if (!has_summary && has_pooled_bytes(snapshot, view))
        log_verbose("note: [%s] is approximate: small Python objects are attributed in pools of 16 KiB, so a "
                    "line that creates many short-lived objects can be blamed for those that a nearby line "
                    "keeps; --inject tracks each object, and the summary names the variable that keeps it",
                    kind_keys[KIND_POOLED_OBJECTS]);
    if (!has_summary) {
        note_breakdown(snapshot);
        note_native(snapshot);
        if (has_unreadable_limit(snapshot))
            log_line("note: " UNREADABLE_LIMIT_CAVEAT);
    }
    struct short_text size = as_size((double)totals->bytes[view]);
    log_verbose("%s: %s from %" PRIu64 " samples in %.1f s; lost: %" PRIu64, view_keys[view], size.text,
                totals->samples, snapshot->watched_seconds, totals_lost(totals));
}

void note_scan_progress(struct scanner_status status, bool is_status)
{
    g_autoptr(GString) text = g_string_new(NULL);
    append_scan_progress(text, status);
    if (is_status)
        log_status(text->str);
    else
        log_line("%s", text->str);
}

void note_gpus(const struct snapshot *snapshot, enum view view)
{
    const struct snapshot *gpu = snapshot->gpu;
    g_autofree char *headline = describe_gpus(gpu), *failure = describe_failure(gpu);
    log_line("%s%s", gpu->totals.samples ? "" : "the result is empty: ", headline);
    for (int index = 0; index < GPUS_MAX; index++) {
        if (!gpu->gpu_stats.devices[index].reports)
            continue;
        g_autofree char *device = describe_device(gpu, index);
        log_line("%s", device);
    }
    if (failure)
        log_line("%s%s", failure, view == VIEW_FAILURE ? "" : " --view gpu-oom shows that moment.");
    if (gpu->totals.samples && !gpu->totals.bytes[view])
        log_line("the result is empty: %s",
                 view == VIEW_FAILURE && !failure
                     ? "no GPU ran out of memory; --view gpu-peak shows the most that was held"
                     : "nothing that was allocated since the attach is in this view");
}

void note_holders(const struct snapshot *snapshot)
{
    const GPtrArray *all = snapshot->holders->all;
    g_autofree char *scan = describe_scan(snapshot), *coverage = describe_coverage(snapshot->holders);
    log_line("holders: %s %s", scan, coverage);
    for (guint i = 0; i < MIN(all->len, GROWING_HOLDERS_MAX); i++) {
        const struct holder *holder = all->pdata[i];
        if (holder->verdict == VERDICT_GROWING)
            log_line("growing: %s, by %s to %s", holder->name, as_size((double)holder->gained_bytes).text,
                     as_size((double)holder->bytes).text);
    }
    g_auto(GStrv) gaps = describe_gaps(snapshot);
    for (char **gap = gaps; *gap; gap++)
        log_line("%s: %s", gap == gaps && holders_are_partial(snapshot->holders) ? "warning" : "note", *gap);
}
