#include "profile/snapshot.h"

#include "hash.h"

guint entry_stack_hash(gconstpointer key)
{
    const struct entry *entry = key;
    return hash_mix((uintptr_t)entry->stack, entry->kind);
}

gboolean entry_stack_equal(gconstpointer left, gconstpointer right)
{
    const struct entry *a = left, *b = right;
    return a->stack == b->stack && a->kind == b->kind;
}

uint64_t totals_lost(const struct totals *totals)
{
    uint64_t lost = 0;
    for (enum loss loss = 0; loss < LOSSES; loss++)
        lost += totals->losses[loss];
    return lost;
}

int64_t growth_breakdown_unexplained(const struct growth_breakdown *breakdown)
{
    return breakdown->total_growth -
           (breakdown->held - breakdown->non_resident - breakdown->pre_attach_freed + breakdown->kept);
}

void growth_breakdown_add(struct growth_breakdown *sum, const struct growth_breakdown *more, int sign)
{
    sum->age_seconds = MAX(sum->age_seconds, more->age_seconds);
    sum->is_unsettled |= more->is_unsettled;
    sum->total_growth += sign * more->total_growth;
    sum->held += sign * more->held;
    sum->non_resident += sign * more->non_resident;
    sum->pre_attach_freed += sign * more->pre_attach_freed;
    sum->kept += sign * more->kept;
    sum->ended += sign * more->ended;
    sum->files_released += sign * more->files_released;
}

static void timeline_clear(gpointer timeline)
{
    g_clear_pointer(&((struct timeline *)timeline)->series, g_array_unref);
}

struct snapshot *snapshot_new(void)
{
    struct snapshot *snapshot = g_new(struct snapshot, 1);
    *snapshot = (struct snapshot){
        .run = {"", "", "", "", .recordings = 1},
        .processes = g_array_new(FALSE, FALSE, sizeof(struct process_info)),
        .entries = g_array_new(FALSE, FALSE, sizeof(struct entry)),
        .timelines = g_array_new(FALSE, FALSE, sizeof(struct timeline)),
        .gpu_stats.no_data_reason = "",
        .texts = g_string_chunk_new(1 << 10),
    };
    g_array_set_clear_func(snapshot->timelines, timeline_clear);
    for (int gauge = 0; gauge < GAUGES; gauge++)
        snapshot->gauges[gauge] = series_new(0, 0);
    return snapshot;
}

/* NOLINTNEXTLINE(misc-no-recursion): the GPUs' part has none of its own. */
void snapshot_free(struct snapshot *snapshot)
{
    if (!snapshot)
        return;
    for (int gauge = 0; gauge < GAUGES; gauge++)
        g_array_unref(snapshot->gauges[gauge]);
    g_array_unref(snapshot->timelines);
    g_array_unref(snapshot->entries);
    g_array_unref(snapshot->processes);
    holders_free(snapshot->holders);
    snapshot_free(snapshot->gpu);
    g_string_chunk_free(snapshot->texts);
    g_free(snapshot);
}

const char *snapshot_keep_text(struct snapshot *snapshot, const char *text)
{
    return text ? g_string_chunk_insert_const(snapshot->texts, text) : NULL;
}

struct process_info snapshot_keep_process(struct snapshot *snapshot, struct process_info stats)
{
    stats.root = snapshot_keep_text(snapshot, stats.root);
    stats.name = snapshot_keep_text(snapshot, stats.name);
    stats.host = snapshot_keep_text(snapshot, stats.host);
    stats.container = snapshot_keep_text(snapshot, stats.container);
    return stats;
}

GHashTable *snapshot_processes_by_root(const struct snapshot *snapshot)
{
    GHashTable *by_root = g_hash_table_new(g_str_hash, g_str_equal);
    for (guint i = 0; i < snapshot->processes->len; i++)
        g_hash_table_insert(by_root, (gpointer)snapshot_process(snapshot, i)->root,
                            snapshot_process(snapshot, i));
    for (guint i = 0; i < snapshot->processes->len; i++) {
        const struct process_info *own = snapshot_process(snapshot, i),
                                  *listed = g_hash_table_lookup(by_root, own->root);
        if (listed && (listed->rank != own->rank || !g_str_equal(listed->container, own->container)))
            g_hash_table_remove(by_root, own->root);
    }
    return by_root;
}

void snapshot_set_gauge(struct snapshot *snapshot, int gauge, GArray *series)
{
    g_array_unref(snapshot->gauges[gauge]);
    snapshot->gauges[gauge] = series;
}

void snapshot_set_holders(struct snapshot *snapshot, struct holders *holders)
{
    snapshot->holders = holders_ref(holders);
    holders_name_line_holders(holders, snapshot->timelines);
}

void snapshot_add_up(struct snapshot *snapshot)
{
    for (enum view view = 0; view < VIEWS; view++) {
        snapshot->totals.bytes[view] = 0;
        for (guint i = 0; i < snapshot->entries->len; i++)
            snapshot->totals.bytes[view] += snapshot_entry(snapshot, i)->bytes[view];
    }
}

static int larger_first(gconstpointer left, gconstpointer right, gpointer view)
{
    uint64_t a = (*(const struct entry *const *)left)->bytes[*(enum view *)view];
    uint64_t b = (*(const struct entry *const *)right)->bytes[*(enum view *)view];
    return (a < b) - (a > b);
}

GPtrArray *snapshot_ranked(const struct snapshot *snapshot, enum view view)
{
    GPtrArray *ranked = g_ptr_array_new();
    for (guint i = 0; i < snapshot->entries->len; i++) {
        struct entry *entry = snapshot_entry(snapshot, i);
        if (entry->bytes[view])
            g_ptr_array_add(ranked, entry);
    }
    g_ptr_array_sort_with_data(ranked, larger_first, &view);
    return ranked;
}
