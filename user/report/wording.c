#include "report/wording.h"

#include <assert.h>
#include <math.h>

#include "base/text.h"
#include "base/units.h"
#include "profile/forecast.h"
#include "profile/verdict.h"
#include "report/labels.h"
#include "report/report.h"
#include "report/resource_wording.h"

#define MEBIBYTE (1 << 20)
#define NOTABLE_AGE_SECONDS 0.5
#define ALLOCATORS_MAX 10
/* Copied pages get advice from this size in each worker, even if they have stopped growing. */
#define COSTLY_BYTES_MIN (64 << 20)
#define LEFT_OUT_BYTES_MIN (4 << 20)
#define NOTABLE_PARTS 100
/*
 * A line that still holds under 1/CHURN_PARTS of the objects that it allocated is filling CPython's free
 * lists, from which another line can take objects without calling the allocator.
 */
#define CHURN_PARTS 2

static const char *plural(int64_t count, const char *ending)
{
    return count == 1 ? "" : ending;
}

void append_job(GString *text, const struct run_info *run)
{
    append_printable(text, *run->name ? run->name : "The job", "");
    if (*run->python) {
        append_printable(g_string_append(text, " (CPython "), run->python, "");
        g_string_append_c(text, ')');
    }
    long long others = run->processes - 1;
    if (run->recordings > 1)
        g_string_append_printf(text, ", in %lld recordings,", (long long)run->recordings);
    else if (others > 0 && others == run->workers)
        g_string_append_printf(text, " and %lld worker%s", others, plural(others, "s"));
    else if (others > 0)
        g_string_append_printf(text, " and %lld other process%s", others, plural(others, "es"));
}

const char *name_base(const struct snapshot *snapshot)
{
    return *snapshot->base_name ? snapshot->base_name : "the --base snapshot";
}

char *describe_growth(const struct snapshot *snapshot)
{
    GString *text = g_string_new(NULL);
    double growth = (double)snapshot->breakdown.total_growth;
    double outside = resources_gain_outside(snapshot);
    append_job(text, &snapshot->run);
    g_string_append_printf(
        text, " %s %s in %s%s%s%s.", growth < 0 ? "shrank" : "grew", as_size(fabs(growth)).text,
        as_duration(snapshot->watched_seconds).text, snapshot->is_difference ? " since " : "",
        snapshot->is_difference ? name_base(snapshot) : "", snapshot->run.has_ended ? ", and ended" : "");
    if (outside >= MEBIBYTE)
        g_string_append_printf(text, " The kernel keeps %s more for it.", as_size(outside).text);
    return g_string_free(text, FALSE);
}

/* Starts the next item of a comma-separated list, and returns `text`. */
static GString *next_part(GString *text)
{
    return g_string_append(text, text->len ? ", " : "");
}

static void append_identity(GString *text, const struct process_info *process)
{
    if (process->rank >= 0)
        g_string_append_printf(next_part(text), "rank %lld", (long long)process->rank);
    if (*process->container)
        append_printable(g_string_append(next_part(text), "container "), process->container, "");
}

char *describe_kill(const struct snapshot *snapshot, bool with_largest_line)
{
    const struct oom_kill *kill = &snapshot->kill;
    if (!kill->count)
        return NULL;
    g_autofree char *moment = format_utc_time(kill->time_us / 1000, "%Y-%m-%dT%H:%M:%S");
    GString *text = g_string_new("The OOM killer ended ");
    if (kill->count > 1)
        g_string_append_printf(text, "%s processes, the last being ", as_count((double)kill->count).text);
    append_printable(text, kill->victim.name, "");
    g_string_append_printf(text, " (pid %lld", (long long)kill->victim.pid);
    append_identity(text, &kill->victim);
    if (!*snapshot->run.host)
        append_printable(g_string_append(text, ", on "), kill->victim.host, "");
    g_string_append_printf(text, ") at %s", moment);
    if (kill->victim.limit.cgroup_version && kill->victim.limit.bytes)
        g_string_append_printf(text, ", under a cgroup's limit of %s",
                               as_size((double)kill->victim.limit.bytes).text);
    g_string_append_printf(text, ". It had gained %s", as_size((double)kill->held_bytes).text);
    const struct held_line *largest = &kill->lines[0];
    if (with_largest_line && largest->bytes) {
        g_string_append_printf(text, ", %s of it as %s", as_size((double)largest->bytes).text,
                               kind_label(largest->key.kind));
        if (largest->key.frame)
            append_frame(g_string_append(text, " in "), largest->key.frame);
    }
    return g_string_free(g_string_append_c(text, '.'), FALSE);
}

static long long in_mebibytes(int64_t bytes)
{
    return llround((double)bytes / MEBIBYTE);
}

char *describe_breakdown(const struct growth_breakdown *breakdown, bool with_zeros)
{
    const struct {
        const char *meaning;
        int64_t bytes;
        bool is_subtracted;
    } terms[] = {
        {"new and still held", breakdown->held, false},
        {"allocated but not resident", breakdown->non_resident, true},
        {"freed from before the attach", breakdown->pre_attach_freed, true},
        {"kept by the allocator", breakdown->kept, false},
        {"unexplained", growth_breakdown_unexplained(breakdown), false},
    };
    GString *text = g_string_new(NULL);
    g_string_printf(text, "%+lld MiB:", in_mebibytes(breakdown->total_growth));
    for (size_t i = 0; i < G_N_ELEMENTS(terms); i++) {
        long long mebibytes = in_mebibytes(terms[i].bytes);
        /* The first term is always there, so that the list is never empty. */
        if (i && !mebibytes && !with_zeros)
            continue;
        /* A term that is 0 keeps its usual sign. */
        g_string_append_printf(text, "%s %c%lld %s", i ? "," : "",
                               (mebibytes < 0) != terms[i].is_subtracted ? '-' : '+', llabs(mebibytes),
                               terms[i].meaning);
    }
    return g_string_free(text, FALSE);
}

char *describe_run(const struct snapshot *snapshot)
{
    GString *text = g_string_new(NULL);
    g_string_printf(text, "Held %s %s: %s. Lost events: %s.", snapshot->is_difference ? "at" : "before",
                    snapshot->is_difference ? name_base(snapshot) : "attach",
                    as_size((double)snapshot->run.baseline_bytes).text,
                    as_count((double)totals_lost(&snapshot->totals)).text);
    if (snapshot->run.slowdown)
        g_string_append_printf(text, " Slowdown: about %.*f×.", snapshot->run.slowdown < 2 ? 2 : 1,
                               snapshot->run.slowdown);
    return g_string_free(text, FALSE);
}

char *explain_empty(const struct snapshot *snapshot, enum view view)
{
    const struct totals *totals = &snapshot->totals;
    if (view == VIEW_PEAK && !snapshot_knows_peak(snapshot))
        return g_strdup_printf(snapshot->is_base_estimated
                                   ? "the peak since %s is unknown, because no snapshot was taken then"
                                   : "the peak since %s is unknown, because the run's peak came before that",
                               name_base(snapshot));
    if (snapshot->is_difference)
        return g_strdup_printf("no stack has gained anything since %s", name_base(snapshot));
    if (!snapshot->run.processes)
        return g_strdup("no Python has run in the cgroup");
    if (totals->samples)
        return g_strdup("everything that was sampled has been freed; --view alloc or peak shows it");
    if (totals->saw_allocation)
        return g_strdup_printf("the target allocated too little to be sampled (one sample per %s); watch for "
                               "longer, or lower --sample",
                               as_size((double)snapshot->run.sample_interval).text);
    return g_strdup("the target allocated nothing while it was watched; is it idle, or is the work in "
                    "another process? --view holders shows what it held before");
}

bool growth_breakdown_is_stale(const struct snapshot *snapshot)
{
    return snapshot->run.has_ended || snapshot->breakdown.age_seconds >= NOTABLE_AGE_SECONDS;
}

static void add_native_caveat(GPtrArray *caveats, const struct snapshot *snapshot, const char *mark,
                              const char *cause)
{
    uint64_t bytes = 0;
    for (guint i = 0; i < snapshot->entries->len; i++) {
        const struct entry *entry = snapshot_entry(snapshot, i);
        for (const struct stack *stack = entry->stack; stack && stack->frame->is_native;
             stack = stack->caller)
            bytes +=
                !stack->frame->path && g_str_equal(stack->frame->name, mark) ? entry->bytes[VIEW_LIVE] : 0;
    }
    if (bytes > snapshot->totals.bytes[VIEW_LIVE] / NOTABLE_PARTS)
        g_ptr_array_add(caveats,
                        g_strdup_printf("The native stacks of %s are incomplete, and are marked %s: %s.",
                                        as_size((double)bytes).text, mark, cause));
}

static void add_native_caveats(GPtrArray *caveats, const struct snapshot *snapshot)
{
    for (const struct snapshot *part = snapshot; part; part = part->gpu) {
        add_native_caveat(caveats, part, NATIVE_FRAMES_CUT, "they could not be unwound to the end");
        add_native_caveat(caveats, part, NATIVE_FRAMES_LOST,
                          "the profiler fell behind or ran out of room; raise --sample");
    }
}

GStrv describe_native_gaps(const struct snapshot *snapshot)
{
    GPtrArray *caveats = g_ptr_array_new();
    add_native_caveats(caveats, snapshot);
    g_ptr_array_add(caveats, NULL);
    return (GStrv)g_ptr_array_free(caveats, FALSE);
}

bool has_unreadable_limit(const struct snapshot *snapshot)
{
    bool has_any = false;
    for (guint i = 0; i < snapshot->processes->len; i++)
        has_any |= limit_is_unreadable(snapshot_process(snapshot, i)->limit);
    return has_any && !snapshot->run.has_ended;
}

static void add_limit_caveats(GPtrArray *caveats, const struct snapshot *snapshot)
{
    if (has_unreadable_limit(snapshot))
        g_ptr_array_add(caveats, g_strdup(UNREADABLE_LIMIT_CAVEAT));
    for (enum count_kind kind = 0; kind < COUNT_KINDS; kind++) {
        const struct count_limit *limit = &snapshot->count_limits[kind];
        if (is_at_limit(limit->used, limit->most) && kind != first_count_limit(snapshot))
            g_ptr_array_add(caveats, describe_count_limit(snapshot, kind));
    }
}

static void add_difference_caveats(GPtrArray *caveats, const struct snapshot *snapshot)
{
    if (snapshot->shrunk_bytes >= (uint64_t)notable_bytes(snapshot))
        g_ptr_array_add(caveats,
                        g_strdup_printf("Stacks that shrank since %s, by %s in all, are left out.",
                                        name_base(snapshot), as_size((double)snapshot->shrunk_bytes).text));
    if (snapshot->is_base_estimated)
        g_ptr_array_add(
            caveats,
            g_strdup("No snapshot was taken at the end of the warm-up. Live bytes by stack are estimates; "
                     "small lines, allocated bytes and the gains of holders still include the warm-up."));
}

char *describe_pauses(const struct snapshot *snapshot)
{
    double tracked = MAX(snapshot->watched_seconds - snapshot->run.paused_seconds, 0);
    return g_strdup_printf(
        "To stay under --max-slowdown, allocations were tracked for only %s of %s. Heap bytes "
        "by line are estimates, and short-lived blocks from the other time are missing.",
        as_duration(tracked).text, as_duration(snapshot->watched_seconds).text);
}

GStrv describe_caveats(const struct snapshot *snapshot)
{
    GPtrArray *caveats = g_ptr_array_new();
    const struct run_info *run = &snapshot->run;
    if (run->paused_seconds)
        g_ptr_array_add(caveats, describe_pauses(snapshot));
    if (run->tracking_stops)
        g_ptr_array_add(
            caveats,
            g_strdup_printf("Allocation tracking was turned off in %lld process%s, first at %s, because it "
                            "exceeded --max-slowdown. Later heap growth there has no line; try --inject.",
                            (long long)run->tracking_stops, plural(run->tracking_stops, "es"),
                            as_duration(run->first_stop_seconds).text));
    add_limit_caveats(caveats, snapshot);
    if (snapshot->breakdown.ended >= LEFT_OUT_BYTES_MIN)
        g_ptr_array_add(
            caveats, g_strdup_printf(
                         "Processes that exited also released %s, which is not subtracted from the growth.",
                         as_size((double)snapshot->breakdown.ended).text));
    if (snapshot->breakdown.files_released >= LEFT_OUT_BYTES_MIN)
        g_ptr_array_add(
            caveats,
            g_strdup_printf(
                "%s of file pages were also evicted or unmapped, which is not subtracted from the growth.",
                as_size((double)snapshot->breakdown.files_released).text));
    if (snapshot->unclassified_lines)
        g_ptr_array_add(
            caveats, g_strdup_printf("There are too many lines to classify: %s smaller ones have no verdict.",
                                     as_count((double)snapshot->unclassified_lines).text));
    add_difference_caveats(caveats, snapshot);
    add_native_caveats(caveats, snapshot);
    if (snapshot->gpu && snapshot->gpu->unclassified_lines)
        g_ptr_array_add(
            caveats, g_strdup("There are too many GPU lines to classify: the smaller ones have no verdict."));
    if (growth_breakdown_is_stale(snapshot))
        g_ptr_array_add(
            caveats,
            g_strdup_printf("Total memory use and page counts were last read %s before this snapshot.",
                            as_duration(snapshot->breakdown.age_seconds).text));
    if (snapshot->breakdown.is_unsettled)
        g_ptr_array_add(
            caveats,
            g_strdup("Total memory use is approximate: processes started or exited while it was read."));
    g_ptr_array_add(caveats, NULL);
    return (GStrv)g_ptr_array_free(caveats, FALSE);
}

/* Returns whether a levelled line's finding gives its highest size, because it holds less at the moment. */
static bool fluctuates(const struct line *line)
{
    return line_verdict(line) == VERDICT_LEVELLED &&
           line->timeline->finding.bytes > line->timeline->stats.live_bytes;
}

static void append_blocks(GString *text, const struct line *line)
{
    const struct finding *finding = &line->timeline->finding;
    const struct line_stats *stats = &line->timeline->stats;
    if (finding->verdict == VERDICT_SPIKE) {
        if (stats->freed_bytes)
            g_string_append_printf(text, "held for about %s", as_duration(lifetime_seconds(stats)).text);
        return;
    }
    bool is_level = finding->verdict == VERDICT_LEVELLED;
    if (finding->lifetime_seconds) {
        g_string_append_printf(text, "entries live about %s", as_duration(finding->lifetime_seconds).text);
    } else if (is_level && replaces_same_size_blocks(stats)) {
        g_string_append(text, "entries replace older ones");
    } else {
        if (stats->block_bytes && !fluctuates(line))
            g_string_append_printf(text, "%s × %s", as_count(finding->bytes / stats->block_bytes).text,
                                   as_size(stats->block_bytes).text);
        if (!stats->freed_bytes && !stats->estimated_bytes)
            g_string_append(next_part(text), "none freed");
    }
}

char *describe_finding(const struct line *line)
{
    assert(line->timeline);
    GString *text = g_string_new(NULL);
    if (line->key.kind == KIND_MALLOC || kind_is_gpu(line->key.kind))
        append_blocks(text, line);
    if (line->key.kind != KIND_MALLOC && line->key.frame)
        g_string_prepend(g_string_prepend(text, text->len ? ", " : ""), kind_label(line->key.kind));
    if (line->key.kind == KIND_POOLED_OBJECTS && line->key.frame)
        g_string_append(text, " (line approximate)");
    if (line->processes > 1)
        g_string_append_printf(text, "%sin %u %s", text->len ? " " : "", line->processes,
                               line->workers == line->processes ? "workers" : "processes");
    if (line->only_process && line->only_process->rank >= 0)
        g_string_append_printf(next_part(text), "in rank %lld", (long long)line->only_process->rank);
    if (line->timeline->stats.estimated_bytes > line->timeline->finding.bytes / 2)
        g_string_append_printf(next_part(text), "estimated ± %s",
                               as_size(line->timeline->finding.error_bytes).text);
    if (fluctuates(line))
        g_string_append(next_part(text), "comes and goes");
    if (line_verdict(line) == VERDICT_INCONCLUSIVE)
        g_string_append(next_part(text), doubt_label(line->timeline->finding.doubt));
    return g_string_free(text, FALSE);
}

char *describe_native(const struct line *line, unsigned columns)
{
    g_autoptr(GString) link = g_string_new(NULL);
    GString *text = g_string_new(NULL);
    for (const struct stack *call = line->native_stack; call; call = call->caller) {
        bool is_outermost = !call->caller || !call->caller->frame->is_native;
        append_printable(g_string_assign(link, is_outermost ? "" : PATH_ARROW), call->frame->name, "");
        g_string_prepend(text, link->str);
        if (is_outermost)
            break;
    }
    clip_path(text, columns);
    return g_string_free(text, FALSE);
}

const char *remedy_for(const struct line *line)
{
    static const char *const remedies[KINDS] = {
        [KIND_POOLED_OBJECTS] = "A nearby line may be the one that keeps these. Try --inject to be sure.",
        [KIND_OBJECTS] = "Another line may have reused and kept these. A scan would show which.",
        [KIND_COPY_ON_WRITE] = "Forked workers copy the objects they read. Keep the data in arrays.",
        [KIND_SHARED_MEMORY] = "To keep part of a DataLoader batch, keep a .clone() of that part.",
        [KIND_OTHER_PAGES] = "This line only touched the memory first. Other code may be keeping it.",
        [KIND_KEPT] = "Fragmentation. Call malloc_trim(0) now and then, or preload jemalloc.",
        [KIND_UNTRACKED_HEAP] = "To see the lines, attach again with --inject or --max-slowdown off.",
    };
    /* Workers stop growing once they have copied all that they read, but the copies stay. */
    bool has_costly_copies = line->key.kind == KIND_COPY_ON_WRITE && line_verdict(line) == VERDICT_LEVELLED &&
                             line->workers && line->workers == line->processes &&
                             line->bytes[VIEW_LIVE] / line->workers >= COSTLY_BYTES_MIN;
    if (line->role != LINE_IS_LEAK && !has_costly_copies)
        return NULL;
    if (line->key.frame && g_str_equal(line->key.frame->name, NO_FAULT_SEEN))
        return "Often caused by transparent huge pages. Try turning those off.";
    if (line->key.frame && g_str_equal(line->key.frame->name, FAULTS_NOT_TRACED))
        return remedies[KIND_UNTRACKED_HEAP];
    if (line->key.frame && g_str_equal(line->key.frame->name, STACK_LOST))
        return "The profiler fell behind. Attach again with a larger --sample.";
    if (line->key.kind == KIND_OBJECTS && line->bytes[VIEW_LIVE] >= line->bytes[VIEW_ALLOC] / CHURN_PARTS)
        return NULL;
    return remedies[line->key.kind];
}

GPtrArray *busiest_allocators(const struct snapshot *snapshot, const GPtrArray *lines)
{
    g_autoptr(GPtrArray) ranked = lines_ranked(lines, VIEW_ALLOC);
    GPtrArray *busiest = g_ptr_array_new();
    for (guint i = 0; i < ranked->len && busiest->len < ALLOCATORS_MAX; i++) {
        const struct line *line = ranked->pdata[i];
        if (kind_is_allocated(line->key.kind) && line->bytes[VIEW_ALLOC] >= (uint64_t)notable_bytes(snapshot))
            g_ptr_array_add(busiest, (gpointer)line);
    }
    return busiest;
}
