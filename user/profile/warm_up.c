#include "profile/warm_up.h"

#include <math.h>

#include "profile/lines.h"

static int64_t bytes_at(const GArray *series, int64_t ms)
{
    return series_over(series, ms - 1, ms).mean;
}

static void estimate_entries(struct snapshot *base, const struct snapshot *snapshot, int64_t ms)
{
    g_autoptr(GPtrArray) lines = snapshot_lines(snapshot);
    g_autoptr(GHashTable) by_key = g_hash_table_new(line_key_hash, line_key_equal);
    for (guint i = 0; i < lines->len; i++)
        g_hash_table_add(by_key, lines->pdata[i]);
    for (guint i = 0; i < snapshot->entries->len; i++) {
        const struct entry *later = snapshot_entry(snapshot, i);
        const struct line *line =
            g_hash_table_lookup(by_key, &(struct line_key){blamed_frame(later->stack), later->kind});
        if (!line->timeline || !later->bytes[VIEW_LIVE])
            continue;
        double share = (double)later->bytes[VIEW_LIVE] / (double)line->bytes[VIEW_LIVE];
        struct entry entry = {snapshot_keep_text(base, later->process), later->stack, later->kind,
                              .bytes[VIEW_LIVE] =
                                  llround(share * (double)MAX(bytes_at(line->timeline->series, ms), 0))};
        g_array_append_val(base->entries, entry);
    }
    snapshot_add_up(base);
    base->totals.bytes[VIEW_PEAK] = snapshot->totals.bytes[VIEW_PEAK];
}

static struct growth_breakdown estimate_breakdown(const struct snapshot *snapshot, int64_t ms)
{
    struct growth_breakdown then = {.total_growth = bytes_at(snapshot->gauges[GAUGE_TOTAL], ms),
                                    .pre_attach_freed =
                                        bytes_at(snapshot->gauges[GAUGE_PRE_ATTACH_FREED], ms),
                                    .kept = bytes_at(snapshot->gauges[KIND_KEPT], ms)};
    for (enum kind kind = 0; kind < KINDS; kind++)
        then.held += kind == KIND_KEPT ? 0 : bytes_at(snapshot->gauges[kind], ms);
    /* Blocks that are not resident have no timeline, and show as held bytes that the total lacks. */
    then.non_resident =
        CLAMP(-growth_breakdown_unexplained(&then), 0, MAX(snapshot->breakdown.non_resident, 0));
    return then;
}

static struct snapshot *estimate_part(const struct snapshot *snapshot, double seconds)
{
    int64_t ms = llround(1000 * seconds);
    struct snapshot *base = snapshot_new();
    base->watched_seconds = seconds;
    base->is_base_estimated = true;
    for (int gauge = 0; gauge < GAUGES; gauge++)
        snapshot_set_gauge(base, gauge, series_new(ms, bytes_at(snapshot->gauges[gauge], ms)));
    base->breakdown = estimate_breakdown(snapshot, ms);
    estimate_entries(base, snapshot, ms);
    return base;
}

struct snapshot *snapshot_estimate_at(const struct snapshot *snapshot, double seconds)
{
    struct snapshot *base = estimate_part(snapshot, seconds);
    base->gpu = snapshot->gpu ? estimate_part(snapshot->gpu, seconds) : NULL;
    return base;
}
