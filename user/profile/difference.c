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

static void cancel(uint64_t *later, uint64_t *earlier)
{
    uint64_t both = MIN(*later, *earlier);
    *later -= both;
    *earlier -= both;
}

/* Takes the debts from the entries that they match, and leaves in them what could not be taken. */
static void settle(struct snapshot *snapshot, GArray *debts, GHashFunc hash, GEqualFunc equal)
{
    g_autoptr(GHashTable) owed = g_hash_table_new(hash, equal);
    for (guint i = 0; i < debts->len; i++) {
        struct entry *debt = &g_array_index(debts, struct entry, i), *sum = g_hash_table_lookup(owed, debt);
        if (!sum) {
            g_hash_table_add(owed, debt);
            continue;
        }
        for (enum view view = 0; view < VIEWS; view++)
            sum->bytes[view] += debt->bytes[view];
        for (enum extra extra = 0; extra < EXTRAS; extra++)
            sum->extras[extra] += debt->extras[extra];
        *debt = (struct entry){0};
    }
    for (guint i = 0; i < snapshot->entries->len; i++) {
        struct entry *entry = snapshot_entry(snapshot, i), *debt = g_hash_table_lookup(owed, entry);
        for (enum view view = 0; debt && view < VIEWS; view++)
            cancel(&entry->bytes[view], &debt->bytes[view]);
        for (enum extra extra = 0; debt && extra < EXTRAS; extra++)
            cancel(&entry->extras[extra], &debt->extras[extra]);
    }
}

static const struct stack *rare_root(const struct stack *stack)
{
    const struct stack *root = stack && stack->caller ? stack->caller : stack;
    return root && !root->caller && !root->frame->path && g_str_equal(root->frame->name, RARE_STACKS) ? root
                                                                                                      : NULL;
}

/*
 * A stack that has been idle since the base may have been shortened to its line under RARE_STACKS, or to that
 * root alone. Its debt is moved to the same place.
 */
static void settle_rare_stacks(struct snapshot *snapshot, GArray *debts)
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
        for (struct entry *debt = (struct entry *)debts->data;
             debt < (struct entry *)debts->data + debts->len; debt++) {
            const struct stack *line =
                keeps_line ? g_hash_table_lookup(by_line, blamed_frame(debt->stack)) : NULL;
            debt->stack = !debt->stack ? NULL : line ? line : root;
        }
        settle(snapshot, debts, entry_hash, entry_equal);
        settle(snapshot, debts, entry_stack_hash, entry_stack_equal);
    }
}

static void subtract_entries(struct snapshot *snapshot, const struct snapshot *base)
{
    bool peaked_since = snapshot->totals.bytes[VIEW_PEAK] > base->totals.bytes[VIEW_PEAK];
    g_autoptr(GArray) debts = g_array_copy(base->entries);
    for (guint i = 0; i < debts->len; i++) {
        struct entry *debt = &g_array_index(debts, struct entry, i);
        debt->bytes[VIEW_PEAK] = debt->bytes[VIEW_FAILURE] = debt->bytes[VIEW_LIVE];
        debt->extras[EXTRA_HIGHEST_BYTES] = debt->bytes[VIEW_LIVE];
    }
    for (guint i = 0; i < snapshot->entries->len; i++) {
        uint64_t *bytes = snapshot_entry(snapshot, i)->bytes;
        bytes[VIEW_PEAK] = peaked_since ? bytes[VIEW_PEAK] : 0;
        bytes[VIEW_FAILURE] = snapshot->gpu_stats.failure.count ? bytes[VIEW_FAILURE] : 0;
    }
    settle(snapshot, debts, entry_hash, entry_equal);
    /* A root changes its name when its process ends, or gets its first child. */
    settle(snapshot, debts, entry_stack_hash, entry_stack_equal);
    settle_rare_stacks(snapshot, debts);
    for (guint i = 0; i < debts->len; i++)
        snapshot->shrunk_bytes += g_array_index(debts, struct entry, i).bytes[VIEW_LIVE];
    snapshot_add_up(snapshot);
}

static void subtract_stats(struct line_stats *stats, const struct line *before, double seconds)
{
    const struct line_stats *earlier = before->timeline ? &before->timeline->stats : &(struct line_stats){0};
    schema_subtract(line_stats_schema, stats, earlier);
    /* Samples that are in both cancel. Each that has been replaced is two draws. */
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
    schema_subtract(snapshot_schema, snapshot, base);
    schema_subtract(oom_kill_schema, &snapshot->kill, &base->kill);
    snapshot->run.baseline_bytes +=
        base->breakdown.total_growth - base->breakdown.ended - base->breakdown.files_released;
    subtract_entries(snapshot, base);
    subtract_timelines(snapshot, base);
    snapshot_classify(snapshot);
}

void snapshot_subtract(struct snapshot *snapshot, const struct snapshot *base)
{
    subtract_lines(snapshot, base);
    if (snapshot->gpu && base->gpu && base->gpu->watched_seconds < snapshot->gpu->watched_seconds) {
        gpu_stats_rebase(&snapshot->gpu->gpu_stats, &base->gpu->gpu_stats);
        subtract_lines(snapshot->gpu, base->gpu);
    }
    if (snapshot->holders && base->holders && !holders_are_partial(snapshot->holders) &&
        !holders_are_partial(base->holders))
        holders_rebase(snapshot->holders, base->holders);
}
