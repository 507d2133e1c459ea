#include "profile/difference.h"

#include <math.h>

#include "profile/holder_growth.h"
#include "profile/lines.h"
#include "profile/verdict.h"

static guint entry_hash(gconstpointer key)
{
    const struct entry *entry = key;
    return entry_stack_hash(entry) ^ (entry->process ? g_str_hash(entry->process) : 0);
}

static gboolean entry_equal(gconstpointer left, gconstpointer right)
{
    const struct entry *a = left, *b = right;
    return entry_stack_equal(a, b) && g_strcmp0(a->process, b->process) == 0;
}

/* Removes the amount that two values have in common from both. */
static void cancel(uint64_t *later, uint64_t *earlier)
{
    uint64_t both = MIN(*later, *earlier);
    *later -= both;
    *earlier -= both;
}

/*
 * `remainders` are the entries of the base that are still to be subtracted. Subtracts each from the entries
 * of `snapshot` that are equal to it, and leaves in it whatever exceeded them.
 */
static void subtract_matching(struct snapshot *snapshot, GArray *remainders, GHashFunc hash, GEqualFunc equal)
{
    g_autoptr(GHashTable) by_key = g_hash_table_new(hash, equal);
    for (guint i = 0; i < remainders->len; i++) {
        struct entry *remainder = &g_array_index(remainders, struct entry, i),
                     *sum = g_hash_table_lookup(by_key, remainder);
        if (!sum) {
            g_hash_table_add(by_key, remainder);
            continue;
        }
        for (enum view view = 0; view < VIEWS; view++)
            sum->bytes[view] += remainder->bytes[view];
        for (enum extra extra = 0; extra < EXTRAS; extra++)
            sum->extras[extra] += remainder->extras[extra];
        *remainder = (struct entry){0};
    }
    for (guint i = 0; i < snapshot->entries->len; i++) {
        struct entry *entry = snapshot_entry(snapshot, i), *remainder = g_hash_table_lookup(by_key, entry);
        for (enum view view = 0; remainder && view < VIEWS; view++)
            cancel(&entry->bytes[view], &remainder->bytes[view]);
        for (enum extra extra = 0; remainder && extra < EXTRAS; extra++)
            cancel(&entry->extras[extra], &remainder->extras[extra]);
    }
}

/* Returns the RARE_STACKS root if `stack` is that root or a line directly under it, and otherwise NULL. */
static const struct stack *rare_root(const struct stack *stack)
{
    const struct stack *root = stack && stack->caller ? stack->caller : stack;
    return root && !root->caller && !root->frame->path && g_str_equal(root->frame->name, RARE_STACKS) ? root
                                                                                                      : NULL;
}

/*
 * The ledger may have shortened a stack that has been idle since the base, to its line under RARE_STACKS or
 * to that root alone. This shortens the remainders in the same two ways, so that they match.
 */
static void subtract_rare_stacks(struct snapshot *snapshot, GArray *remainders)
{
    const struct stack *root = NULL;
    g_autoptr(GHashTable) by_line = g_hash_table_new(NULL, NULL);
    for (guint i = 0; i < snapshot->entries->len; i++) {
        const struct stack *stack = snapshot_entry(snapshot, i)->stack;
        if (!rare_root(stack))
            continue;
        root = rare_root(stack);
        g_hash_table_insert(by_line, (gpointer)stack->frame, (gpointer)stack);
    }
    for (int keeps_line = true; root && keeps_line >= 0; keeps_line--) {
        for (struct entry *remainder = (struct entry *)remainders->data;
             remainder < (struct entry *)remainders->data + remainders->len; remainder++) {
            const struct stack *line =
                keeps_line ? g_hash_table_lookup(by_line, blamed_frame(remainder->stack)) : NULL;
            remainder->stack = !remainder->stack ? NULL : line ? line : root;
        }
        subtract_matching(snapshot, remainders, entry_hash, entry_equal);
        subtract_matching(snapshot, remainders, entry_stack_hash, entry_stack_equal);
    }
}

static void subtract_entries(struct snapshot *snapshot, const struct snapshot *base)
{
    bool peaked_since = snapshot->totals.bytes[VIEW_PEAK] > base->totals.bytes[VIEW_PEAK];
    snapshot->is_peak_before_base = !peaked_since;
    g_autoptr(GArray) remainders = g_array_copy(base->entries);
    for (guint i = 0; i < remainders->len; i++) {
        struct entry *remainder = &g_array_index(remainders, struct entry, i);
        remainder->bytes[VIEW_PEAK] = remainder->bytes[VIEW_FAILURE] = remainder->bytes[VIEW_LIVE];
        remainder->extras[EXTRA_HIGHEST_BYTES] = remainder->bytes[VIEW_LIVE];
    }
    for (guint i = 0; i < snapshot->entries->len; i++) {
        uint64_t *bytes = snapshot_entry(snapshot, i)->bytes;
        bytes[VIEW_PEAK] = peaked_since ? bytes[VIEW_PEAK] : 0;
        bytes[VIEW_FAILURE] = snapshot->gpu_stats.failure.count ? bytes[VIEW_FAILURE] : 0;
    }
    subtract_matching(snapshot, remainders, entry_hash, entry_equal);
    /* A process's label changes when the process ends or gets its first child, so match again without it. */
    subtract_matching(snapshot, remainders, entry_stack_hash, entry_stack_equal);
    subtract_rare_stacks(snapshot, remainders);
    for (guint i = 0; i < remainders->len; i++)
        snapshot->shrunk_bytes += g_array_index(remainders, struct entry, i).bytes[VIEW_LIVE];
    snapshot_add_up(snapshot);
}

static void subtract_stats(struct line_stats *stats, const struct line *before, double seconds)
{
    const struct line_stats *earlier = before->timeline ? &before->timeline->stats : &(struct line_stats){0};
    schema_subtract(line_stats_schema, stats, earlier);
    /*
     * Samples that are in both snapshots cancel and add no variance. A sample that has been replaced counts
     * twice: once for the block that went and once for the block that came.
     */
    double held = (double)before->bytes[VIEW_LIVE], gain = fmax(stats->live_bytes - held, 0);
    double replaced = fmin(stats->freed_byte_seconds / seconds, held);
    stats->variance *= stats->live_bytes ? (gain + 2 * replaced) / stats->live_bytes : 0;
    stats->live_bytes = gain;
}

static void subtract_timelines(struct snapshot *snapshot, const struct snapshot *base)
{
    int64_t from_ms = snapshot_end_ms(base);
    for (int gauge = 0; gauge < GAUGES; gauge++) {
        GArray *rest = series_since(snapshot->gauges[gauge], from_ms);
        g_autoptr(GArray) offset = series_new(0, -series_last(base->gauges[gauge])->mean);
        series_add(rest, offset, 0);
        *series_point(rest, 0) = (struct point){0};
        snapshot_set_gauge(snapshot, gauge, rest);
    }
    g_autoptr(GPtrArray) lines = snapshot_lines(base);
    g_autoptr(GHashTable) by_key = g_hash_table_new(line_key_hash, line_key_equal);
    for (guint i = 0; i < lines->len; i++)
        g_hash_table_add(by_key, lines->pdata[i]);
    for (guint i = 0; i < snapshot->timelines->len; i++) {
        struct timeline *timeline = snapshot_timeline(snapshot, i);
        g_autoptr(GArray) whole = timeline->series;
        timeline->series = series_since(whole, from_ms);
        const struct line *before = g_hash_table_lookup(by_key, timeline);
        if (before)
            subtract_stats(&timeline->stats, before, snapshot->watched_seconds);
    }
}

static void subtract_lines(struct snapshot *snapshot, const struct snapshot *base)
{
    snapshot->is_difference = true;
    snapshot->base_name = snapshot_keep_text(snapshot, base->base_name);
    snapshot->is_base_estimated = base->is_base_estimated;
    schema_subtract(snapshot_schema, snapshot, base);
    snapshot->run.exact_seconds = fmax(snapshot->run.exact_seconds - base->watched_seconds, 0);
    schema_subtract(oom_kill_schema, &snapshot->kill, &base->kill);
    snapshot->run.baseline_bytes +=
        base->breakdown.total_growth - base->breakdown.ended - base->breakdown.files_released;
    subtract_entries(snapshot, base);
    subtract_timelines(snapshot, base);
    snapshot_classify(snapshot);
}

void snapshot_subtract(struct snapshot *snapshot, const struct snapshot *base)
{
    resources_rebase(snapshot->resources, snapshot_end_ms(base));
    cgroup_accounts_rebase(snapshot->cgroups, snapshot_end_ms(base));
    subtract_lines(snapshot, base);
    accumulations_rebase(snapshot->accumulations, snapshot_end_ms(base));
    snapshot->scanned_seconds = MIN(snapshot->scanned_seconds, snapshot->watched_seconds);
    if (snapshot->gpu && base->gpu && base->gpu->watched_seconds < snapshot->gpu->watched_seconds) {
        gpu_stats_rebase(&snapshot->gpu->gpu_stats, &base->gpu->gpu_stats);
        subtract_lines(snapshot->gpu, base->gpu);
    }
    if (snapshot->holders && base->holders && !holders_are_partial(snapshot->holders) &&
        !holders_are_partial(base->holders))
        holders_rebase(snapshot->holders, base->holders);
}
