#include "profile/snapshot.h"

#include <assert.h>

#include "hash.h"

/* merge.c has its own rules for the id, first_stop_seconds, scanned_seconds, the limit and seconds_left. */
const struct schema_field snapshot_schema[] = {
    FIELD(snapshot, run.id, "id", NULL),
    FIELD(snapshot, time_us, "time_us", NULL, MERGE_MAX),
    FIELD(snapshot, watched_seconds, "watched_seconds", SAME_KEY, MERGE_MAX, BASE_SUBTRACT),
    FIELD(snapshot, run.host, "host", "job.host", MERGE_COMMON, .json_flags = JSON_NULL_IF_UNSET),
    FIELD(snapshot, run.name, "name", "job.name", MERGE_COMMON, .json_flags = JSON_NULL_IF_UNSET),
    FIELD(snapshot, run.python, "python", "job.python", MERGE_COMMON, .json_flags = JSON_NULL_IF_UNSET),
    FIELD(snapshot, run.pid, "pid", NULL),
    FIELD(snapshot, run.processes, "processes", "job.processes", MERGE_SUM),
    FIELD(snapshot, run.workers, "workers", NULL, MERGE_SUM),
    FIELD(snapshot, run.recordings, "recordings", "job.recordings", MERGE_SUM, .default_value = 1),
    FIELD(snapshot, run.has_ended, "has_ended", "job.has_ended", MERGE_ALL),
    FIELD(snapshot, run.was_running, "was_running", NULL, MERGE_ANY),
    FIELD(snapshot, run.sample_interval, "sample_bytes", SAME_KEY, MERGE_MAX),
    FIELD(snapshot, totals.samples, "samples", SAME_KEY, MERGE_SUM, BASE_SUBTRACT_TO_ZERO),
    FIELD(snapshot, totals.saw_allocation, "saw_allocation", NULL, MERGE_ANY),
    FIELD(snapshot, totals.losses[LOSS_EVENTS], "lost_events", "losses.events", MERGE_SUM,
          BASE_SUBTRACT_TO_ZERO),
    FIELD(snapshot, totals.losses[LOSS_BLOCKS], "lost_blocks", "losses.blocks", MERGE_SUM,
          BASE_SUBTRACT_TO_ZERO),
    FIELD(snapshot, totals.losses[LOSS_POOLS], "lost_pools", "losses.pools", MERGE_SUM,
          BASE_SUBTRACT_TO_ZERO),
    FIELD(snapshot, totals.losses[LOSS_CALLS], "lost_calls", "losses.calls", MERGE_SUM,
          BASE_SUBTRACT_TO_ZERO),
    FIELD(snapshot, totals.losses[LOSS_PROCESSES], "lost_processes", "losses.processes", MERGE_SUM,
          BASE_SUBTRACT_TO_ZERO),
    FIELD(snapshot, totals.losses[LOSS_FRAMES], "lost_frames", "losses.frames", MERGE_SUM,
          BASE_SUBTRACT_TO_ZERO),
    FIELD(snapshot, totals.losses[LOSS_STACKS], "lost_stacks", "losses.stacks", MERGE_SUM,
          BASE_SUBTRACT_TO_ZERO),
    FIELD(snapshot, totals.losses[LOSS_RESOURCES], "lost_resources", "losses.resources", MERGE_SUM,
          BASE_SUBTRACT_TO_ZERO),
    FIELD(snapshot, run.slowdown, "slowdown", SAME_KEY, MERGE_MAX, .json_flags = JSON_NULL_IF_UNSET),
    FIELD(snapshot, run.exact_seconds, "exact_seconds", NULL, MERGE_MAX),
    FIELD(snapshot, run.paused_seconds, "paused_seconds", SAME_KEY, MERGE_MAX, BASE_SUBTRACT_TO_ZERO),
    FIELD(snapshot, run.bursts, "bursts", SAME_KEY, MERGE_SUM, BASE_SUBTRACT_TO_ZERO),
    FIELD(snapshot, run.unnoticed_bytes, "unnoticed_bytes", NULL, MERGE_MAX),
    FIELD(snapshot, run.tracking_stops, "guard_trips", SAME_KEY, MERGE_SUM),
    FIELD(snapshot, run.first_stop_seconds, "first_trip_seconds", NULL),
    FIELD(snapshot, run.baseline_bytes, "held_before_bytes", SAME_KEY, MERGE_SUM, BASE_NONE,
          JSON_ALSO_FOR_GPU),
    FIELD(snapshot, breakdown.total_growth, "growth_bytes", SAME_KEY, MERGE_SUM, BASE_SUBTRACT,
          JSON_ALSO_FOR_GPU),
    FIELD(snapshot, breakdown.held, "held_bytes", SAME_KEY, MERGE_SUM, BASE_SUBTRACT, JSON_ALSO_FOR_GPU),
    FIELD(snapshot, breakdown.non_resident, "untouched_bytes", SAME_KEY, MERGE_SUM, BASE_SUBTRACT),
    FIELD(snapshot, breakdown.pre_attach_freed, "older_freed_bytes", SAME_KEY, MERGE_SUM, BASE_SUBTRACT,
          JSON_ALSO_FOR_GPU),
    FIELD(snapshot, breakdown.kept, "kept_by_allocator_bytes", SAME_KEY, MERGE_SUM, BASE_SUBTRACT),
    FIELD(snapshot, breakdown.age_seconds, "survey_age_seconds", NULL, MERGE_MAX, BASE_MERGE),
    FIELD(snapshot, breakdown.is_unsettled, "survey_is_unsettled", NULL, MERGE_ANY, BASE_MERGE),
    LIMIT_FIELDS(snapshot),
    FIELD(snapshot, forecast.bytes_per_second, "growth_bytes_per_second", SAME_KEY, MERGE_SUM, BASE_NONE,
          JSON_ALSO_FOR_GPU),
    FIELD(snapshot, forecast.seconds_left, "seconds_to_limit", SAME_KEY, .json_flags = JSON_NULL_IF_UNSET),
    FIELD(snapshot, unclassified_lines, "unjudged_lines", NULL, MERGE_SUM),
    FIELD(snapshot, is_difference, "is_difference", NULL, MERGE_ANY),
    FIELD(snapshot, base_name, "base_name", NULL, MERGE_COMMON),
    FIELD(snapshot, is_base_estimated, "is_base_estimated", NULL, MERGE_ANY),
    FIELD(snapshot, is_peak_before_base, "is_peak_before_base", NULL, MERGE_ANY),
    FIELD(snapshot, shrunk_bytes, "shrunk_bytes", NULL, MERGE_SUM),
    FIELD(snapshot, breakdown.ended, "ended_bytes", SAME_KEY, MERGE_SUM, BASE_SUBTRACT),
    FIELD(snapshot, breakdown.files_released, "files_released_bytes", SAME_KEY, MERGE_SUM, BASE_SUBTRACT),
    FIELD(snapshot, scanned_seconds, "scanned_seconds", NULL),
    {0},
};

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
        .accumulations = accumulations_new(),
        .resources = resources_new(),
        .cgroups = cgroup_accounts_new(),
        .base_name = "",
        .gpu_stats.no_data_reason = "",
        .texts = g_string_chunk_new(1 << 10),
    };
    g_array_set_clear_func(snapshot->timelines, timeline_clear);
    for (int gauge = 0; gauge < GAUGES; gauge++)
        snapshot->gauges[gauge] = series_new(0, 0);
    return snapshot;
}

/* NOLINTNEXTLINE(misc-no-recursion): a GPU snapshot has no GPU snapshot of its own. */
void snapshot_free(struct snapshot *snapshot)
{
    if (!snapshot)
        return;
    for (int gauge = 0; gauge < GAUGES; gauge++)
        g_array_unref(snapshot->gauges[gauge]);
    g_array_unref(snapshot->cgroups);
    g_array_unref(snapshot->resources);
    g_array_unref(snapshot->accumulations);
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

struct process_info snapshot_keep_process(struct snapshot *snapshot, struct process_info process)
{
    schema_keep_texts(process_schema, &process, snapshot->texts);
    return process;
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
    assert(gauge >= 0 && gauge < GAUGES && series->len > 0);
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
