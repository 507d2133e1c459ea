#include "report/holder_wording.h"

#include "base/text.h"
#include "base/units.h"
#include "report/report.h"
#include "report/wording.h"

/* An amount is worth mentioning when it exceeds 1/NOTABLE_PARTS of the holder's or the job's bytes. */
#define NOTABLE_PARTS 10
#define NOTABLE_AGE_SECONDS 2
/* Any trainer has a graph and some views, so advice needs these sizes, or this many copied or lost bytes. */
#define GRAPH_BYTES_MIN (16 << 20)
#define UNVIEWED_BYTES_MIN (1 << 20)
#define LOST_BYTES_MIN (4 << 20)
#define COPIED_BYTES_MIN (16 << 20)
/* Reading copies only the page of an object's header, so arrays help only if the objects are small. */
#define COPIED_OBJECT_BYTES_MAX 4096

/*
 * A gap that makes the scan partial has a whole sentence. The others are listed after "Skipped:", each with
 * its count.
 */
static const char *const gap_descriptions[GAPS] = {
    [GAP_CHANGED] = "objects that changed as they were read",
    [GAP_SWAPPED] = "reads of pages that are in swap",
    [GAP_LAYOUT] = "arrays, tensors and other buffers whose layout is unknown",
    [GAP_PATHS] = "steps of reference paths that are too long or too many",
    [GAP_HEAPS] = "parts of heaps that changed or could not be read",
    [GAP_NO_POOLS] = "the search for unreachable objects in processes that do not use pymalloc",
    [GAP_UNKNOWN_MALLOC] = "the native memory of processes whose malloc is not glibc's, jemalloc or tcmalloc",
    [GAP_NATIVE_ROOM] =
        "some native memory of processes that have more blocks than the profiler has room for",
    [GAP_PROCESSES] = "processes that are unreadable, unsupported or past the first 1,023",
    [GAP_INTERRUPTED] = "The scan was interrupted",
    [GAP_ENDED] = "The target ended during the scan, or had not started",
    [GAP_SCAN_MEMORY] = "The scan stopped because the profiler itself was short of memory",
    [GAP_NEAR_LIMIT] = "The scan stopped because the job was about to run out of memory",
    [GAP_NO_TIME] = "The scan left some processes for the next one, to keep it short",
};

char *describe_scan(const struct snapshot *snapshot)
{
    const struct scan_stats *stats = &snapshot->holders->stats;
    GString *text = g_string_new(NULL);
    append_job(text, &snapshot->run);
    bool is_many = snapshot->run.processes > 1 && snapshot->run.recordings == 1;
    g_string_append_printf(text, " %s %s%s in %s objects", is_many ? "hold" : "holds",
                           holders_are_partial(snapshot->holders) ? "at least " : "",
                           as_size((double)stats->bytes).text, as_count((double)stats->objects).text);
    if (stats->native_blocks)
        g_string_append_printf(text, " and %s native blocks", as_count((double)stats->native_blocks).text);
    return g_string_free(g_string_append_c(text, '.'), FALSE);
}

char *describe_coverage(const struct holders *holders)
{
    const struct scan_stats *stats = &holders->stats;
    double percent = 100.0 * (double)stats->explained_bytes / (double)MAX(stats->resident_bytes, 1);
    int64_t rows[ACCOUNT_ROWS];
    if (scan_account(stats, rows))
        return g_strdup_printf("That is %.0f%% of its %s of resident memory; %s is unexplained.",
                               MIN(percent, 100), as_size((double)stats->resident_bytes).text,
                               as_size((double)MAX(rows[ROW_UNEXPLAINED], 0)).text);
    return g_strdup_printf("That is %.0f%% of its %s of resident memory; mapped files take %s.",
                           MIN(percent, 100), as_size((double)stats->resident_bytes).text,
                           as_size((double)stats->file_bytes).text);
}

const char *account_label(enum account_row row)
{
    static const char *const labels[ACCOUNT_ROWS] = {
        [ROW_HOLDERS] = "holders",
        [ROW_LOST] = "lost blocks, to which no pointer was found",
        [ROW_OVERHEAD] = "allocators' rounding, and instances' attribute slots",
        [ROW_FREE_HEAP] = "free heap that allocators keep",
        [ROW_CODE_AND_FILES] = "code and mapped files",
        [ROW_STACKS] = "stacks",
        [ROW_UNEXPLAINED] = "unexplained",
    };
    return labels[row];
}

char *describe_account(const int64_t rows[ACCOUNT_ROWS])
{
    GString *text = g_string_new("Resident memory:");
    for (enum account_row row = 0; row < ACCOUNT_ROWS; row++)
        g_string_append_printf(text, " %s %s%c", as_size((double)MAX(rows[row], 0)).text, account_label(row),
                               row == ROW_UNEXPLAINED ? '.' : ';');
    return g_string_free(text, FALSE);
}

const char *advice_on_unexplained(const struct holders *holders)
{
    const struct scan_stats *stats = &holders->stats;
    int64_t rows[ACCOUNT_ROWS];
    if (!scan_account(stats, rows) ||
        rows[ROW_UNEXPLAINED] <= MAX(stats->resident_bytes / NOTABLE_PARTS, LOST_BYTES_MIN))
        return NULL;
    if (stats->shared_memory_bytes - stats->held_shared_bytes > rows[ROW_UNEXPLAINED] / 2)
        return "Most of it is shared memory. Run without --view holders to see the lines that fill it.";
    if (stats->gaps[GAP_UNKNOWN_MALLOC] || stats->gaps[GAP_NATIVE_ROOM] || stats->gaps[GAP_HEAPS])
        return "Part of the native heap was skipped. Run without --view holders to see the lines that add to "
               "it.";
    if (stats->running_processes)
        return "The job allocated some of it during the scan. Run without --view holders to see whether it "
               "grows.";
    return "A library has mapped it, or has its own allocator. Run without --view holders to see the lines "
           "that touch it.";
}

static int64_t unreachable_bytes(const struct holders *holders)
{
    int64_t bytes = 0;
    for (guint i = 0; i < holders->all->len; i++) {
        const struct holder *holder = holders->all->pdata[i];
        bytes += holder->hold == HOLD_REFERENCE ? 0 : holder->bytes;
    }
    return bytes;
}

static void add_remarks(GPtrArray *caveats, const struct snapshot *snapshot)
{
    const struct scan_stats *stats = &snapshot->holders->stats;
    double age_seconds = (double)(snapshot->time_us - stats->time_us) / G_USEC_PER_SEC - stats->seconds;
    if (age_seconds >= NOTABLE_AGE_SECONDS)
        g_ptr_array_add(
            caveats, g_strdup_printf("The holders come from the last complete scan, %s before this snapshot.",
                                     as_duration(age_seconds).text));
    if (stats->bytes - stats->explained_bytes > stats->bytes / NOTABLE_PARTS)
        g_ptr_array_add(
            caveats,
            g_strdup_printf("%s of this is allocated but not resident: never written to, or in swap.",
                            as_size((double)(stats->bytes - stats->explained_bytes)).text));
    if (stats->inline_bytes > stats->bytes / NOTABLE_PARTS)
        g_ptr_array_add(
            caveats, g_strdup_printf("Instances take %s more than sys.getsizeof says, for their attributes.",
                                     as_size((double)stats->inline_bytes).text));
    if (stats->inherited_bytes)
        g_ptr_array_add(
            caveats,
            g_strdup("A forked process counts only the objects that it no longer shares with its parent."));
    if (stats->running_processes &&
        unreachable_bytes(snapshot->holders) > stats->bytes / NOTABLE_PARTS / NOTABLE_PARTS)
        g_ptr_array_add(
            caveats,
            g_strdup(
                "The job ran during the scan, so [unreachable] and [lost] may include memory still in use."));
}

GStrv describe_gaps(const struct snapshot *snapshot)
{
    const int64_t *gaps = snapshot->holders->stats.gaps;
    GPtrArray *caveats = g_ptr_array_new();
    g_autoptr(GString) skipped = g_string_new(NULL);
    for (int gap = GAPS - 1; gap >= 0; gap--) {
        if (gaps[gap] && gap >= GAP_INTERRUPTED)
            g_ptr_array_add(caveats, g_strdup_printf("PARTIAL. %s.", gap_descriptions[gap]));
        else if (gaps[gap])
            g_string_append_printf(skipped, "%s %s (%s)",
                                   skipped->len ? ";" : "Skipped:", gap_descriptions[gap],
                                   as_count((double)gaps[gap]).text);
    }
    if (skipped->len)
        g_ptr_array_add(caveats, g_strconcat(skipped->str, ".", NULL));
    add_remarks(caveats, snapshot);
    g_ptr_array_add(caveats, NULL);
    return (GStrv)g_ptr_array_free(caveats, FALSE);
}

static GString *next_clause(GString *text)
{
    return g_string_append(text, text->len ? "; " : "");
}

/* No path says where a lost block came from, so it is described by the line that has the most samples in it.
 */
static void append_allocating_line(GString *text, const struct snapshot *snapshot,
                                   const struct holder *holder)
{
    const struct frame *largest = NULL;
    double most = 0;
    for (guint i = 0; i < snapshot->timelines->len; i++) {
        const struct timeline *timeline = snapshot_timeline(snapshot, i);
        double bytes = g_strcmp0(timeline->held_by, holder->name) == 0
                           ? timeline->held_share * timeline->stats.live_bytes
                           : 0;
        largest = bytes > most ? timeline->key.frame : largest;
        most = MAX(most, bytes);
    }
    if (largest)
        append_frame(g_string_append(next_clause(text), "allocated in "), largest);
}

char *describe_holder(const struct snapshot *snapshot, const struct holder *holder)
{
    GString *text = g_string_new(NULL);
    if (holder->processes > 1 || !g_str_equal(holder->program, snapshot->run.name)) {
        g_string_printf(
            text, "in %s",
            holder->processes > 1 ? short_text("%s × ", as_count((double)holder->processes).text).text : "");
        append_printable(text, holder->program, "");
        g_string_append(text, *holder->contents ? ": " : "");
    }
    append_printable(text, holder->contents, "");
    if (holder->guessed_bytes > holder->bytes / 2)
        g_string_append(text, text->len ? " (guessed)" : "(guessed)");
    else if (holder->estimated_bytes > holder->bytes / NOTABLE_PARTS && holder->hold != HOLD_LOST)
        g_string_append(text, text->len ? " (estimated)" : "(estimated)");
    if (holder->graph_nodes && holder->graph_bytes > holder->bytes / NOTABLE_PARTS) {
        g_string_append_printf(next_clause(text), "%s node%s: ", as_count((double)holder->graph_nodes).text,
                               holder->graph_nodes == 1 ? "" : "s");
        append_printable(text, holder->graph_kinds, "");
    }
    if (holder->unviewed_bytes > holder->bytes / 2)
        g_string_append(next_clause(text), holder->has_shared_storage
                                               ? "views of a small part of their shared memory"
                                               : "views of a small part of their storage");
    else if (holder->has_shared_storage)
        g_string_append(next_clause(text), "in shared memory");
    if (holder->hold == HOLD_LOST || g_str_has_prefix(holder->name, "[library "))
        append_allocating_line(text, snapshot, holder);
    return g_string_free(text, FALSE);
}

char *advice_on(const struct snapshot *snapshot, const struct holder *holder)
{
    /* In a run that looked for leaks, what is not leaking needs no advice. */
    bool is_leaking =
        holder->verdict == VERDICT_GROWING && !snapshot->accumulations->len && !snapshot->scanned_seconds;
    for (guint i = 0; i < snapshot->accumulations->len; i++) {
        const struct accumulation *point = accumulation_at(snapshot->accumulations, i);
        is_leaking |= point->verdict == VERDICT_GROWING && !point->bound_items && point->hold != HOLD_CYCLE &&
                      point->bytes_per_second >= LEAK_BYTES_PER_SECOND_MIN &&
                      g_str_equal(point->holder, holder->name);
    }
    if (holder->inherited_objects > holder->objects / NOTABLE_PARTS / NOTABLE_PARTS &&
        holder->bytes >= COPIED_BYTES_MIN && holder->objects > holder->bytes / COPIED_OBJECT_BYTES_MAX &&
        (holder->verdict == VERDICT_GROWING || snapshot_is_only_scan(snapshot)))
        return g_strdup("Forked workers copy the objects they read. Keep the data in arrays.");
    if (!is_leaking && !snapshot_is_only_scan(snapshot))
        return NULL;
    if (holder->hold == HOLD_LOST)
        return holder->bytes >= LOST_BYTES_MIN
                   ? g_strdup(
                         "Native code has leaked these, or points to them in a way that the scan cannot see.")
                   : NULL;
    if (holder->graph_bytes > holder->bytes / 4 && (is_leaking || holder->graph_bytes >= GRAPH_BYTES_MIN))
        return g_strdup("Unless backward() needs this graph, store tensor.detach() or .item().");
    if (holder->unviewed_bytes >= MAX(holder->bytes / 2, UNVIEWED_BYTES_MIN) &&
        holder->shared_bytes <= holder->bytes / 2)
        return g_strdup("A view keeps all of its storage. Store tensor.clone().");
    if (holder->hold == HOLD_CYCLE)
        return g_strdup("Garbage in reference cycles. gc.collect() should free it.");
    if (holder->hold == HOLD_FOREIGN)
        return g_strdup("No Python variable refers to these. C code holds them or leaked them.");
    if (holder->shared_bytes <= holder->bytes / NOTABLE_PARTS)
        return NULL;
    GString *text = g_string_new(NULL);
    g_string_printf(text, "If you drop it, %s stays alive through ",
                    as_size((double)holder->shared_bytes).text);
    append_printable(text, holder->other, "");
    return g_string_free(text, FALSE);
}
