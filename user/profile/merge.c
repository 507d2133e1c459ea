#include "profile/merge.h"

#include <assert.h>
#include <math.h>
#include <string.h>

#include "profile/holder_growth.h"
#include "profile/verdict.h"

/*
 * Returns the label that a process of `part` has in the merged snapshot. A run with one process has no label,
 * so it gets one. If the parts come from several hosts, the label names the host, because pids can repeat.
 */
static const char *root_label(struct snapshot *whole, const struct snapshot *part, const char *process)
{
    g_autoptr(GString) label = g_string_new(process);
    if (!process)
        g_string_printf(label, "[process %s, pid %" G_GINT64_FORMAT "]", part->run.name, part->run.pid);
    if (!*whole->run.host && *part->run.host && label->len)
        g_string_append_printf(g_string_truncate(label, label->len - 1), ", on %s]", part->run.host);
    return snapshot_keep_text(whole, label->str);
}

static void add_entries(struct snapshot *whole, const struct snapshot *part)
{
    g_autoptr(GHashTable) labels = g_hash_table_new(NULL, NULL);
    for (guint i = 0; i < part->entries->len; i++) {
        struct entry entry = *snapshot_entry(part, i);
        if (!g_hash_table_contains(labels, entry.process))
            g_hash_table_insert(labels, (gpointer)entry.process,
                                (gpointer)root_label(whole, part, entry.process));
        entry.process = g_hash_table_lookup(labels, entry.process);
        g_array_append_val(whole->entries, entry);
    }
}

static struct process_info with_merged_root(struct snapshot *whole, const struct snapshot *part,
                                            struct process_info process)
{
    process.root = root_label(whole, part, *process.root ? process.root : NULL);
    return snapshot_keep_process(whole, process);
}

static void add_processes(struct snapshot *whole, const struct snapshot *part)
{
    for (guint i = 0; i < part->processes->len; i++) {
        struct process_info process = with_merged_root(whole, part, *snapshot_process(part, i));
        g_array_append_val(whole->processes, process);
    }
    struct oom_kill other = part->kill;
    if (part->kill.count && part->kill.time_us >= whole->kill.time_us) {
        other = whole->kill;
        whole->kill = part->kill;
        whole->kill.victim = with_merged_root(whole, part, part->kill.victim);
        schema_keep_texts(oom_kill_schema, &whole->kill, whole->texts);
    }
    schema_merge(oom_kill_schema, &whole->kill, &other, false, whole->texts);
}

static void add_accumulations(struct snapshot *whole, const struct snapshot *part, bool is_first)
{
    whole->scanned_seconds =
        is_first ? part->scanned_seconds : MIN(whole->scanned_seconds, part->scanned_seconds);
    for (guint i = 0; i < part->accumulations->len; i++)
        accumulations_add(whole->accumulations, accumulation_at(part->accumulations, i),
                          snapshot_end_ms(whole) - snapshot_end_ms(part), whole->texts);
}

static void add_resources(struct snapshot *whole, const struct snapshot *part)
{
    int64_t shift_ms = snapshot_end_ms(whole) - snapshot_end_ms(part);
    for (guint i = 0; i < part->resources->len; i++)
        resources_add(whole->resources, resource_at(part->resources, i), shift_ms, whole->texts);
    for (guint i = 0; i < part->cgroups->len; i++)
        cgroup_accounts_add(whole->cgroups, cgroup_account_at(part->cgroups, i), shift_ms, whole->texts);
    for (enum count_kind kind = 0; kind < COUNT_KINDS; kind++) {
        if (!count_limit_is_nearer(&part->count_limits[kind], &whole->count_limits[kind]))
            continue;
        whole->count_limits[kind] = part->count_limits[kind];
        schema_keep_texts(count_limit_schema, &whole->count_limits[kind], whole->texts);
    }
}

static void add_holders(struct snapshot *whole, const struct snapshot *part)
{
    if (!part->holders)
        return;
    whole->holders = whole->holders ? whole->holders : holders_new();
    g_autoptr(GHashTable) labels = g_hash_table_new(NULL, NULL);
    for (guint i = 0; i < part->holders->paths->len; i++) {
        const char *process = ((const struct reference_path *)part->holders->paths->pdata[i])->process;
        if (!g_hash_table_contains(labels, process))
            g_hash_table_insert(labels, (gpointer)process, (gpointer)root_label(whole, part, process));
    }
    holders_merge(whole->holders, part->holders, labels);
}

/* The most severe verdict wins. Spikes need not coincide, so the largest is kept and they are not added. */
static void add_finding(struct finding *sum, const struct finding *more, GStringChunk *texts)
{
    if (more->verdict < sum->verdict ||
        (more->verdict == VERDICT_SPIKE && sum->verdict == VERDICT_SPIKE && more->bytes > sum->bytes)) {
        *sum = *more;
        schema_keep_texts(finding_schema, sum, texts);
    } else if (more->verdict == sum->verdict && sum->verdict != VERDICT_SPIKE) {
        schema_merge(finding_schema, sum, more, false, texts);
    }
}

static void add_stats(struct line_stats *sum, const struct line_stats *more, bool is_first,
                      GStringChunk *texts)
{
    schema_merge(line_stats_schema, sum, more, is_first, texts);
    double share = sum->live_bytes ? more->live_bytes / sum->live_bytes : 0;
    sum->block_bytes = share > 0.5 ? more->block_bytes : sum->block_bytes;
    sum->replacing_share += share * (more->replacing_share - sum->replacing_share);
}

/* `indexes` maps each line that has been seen so far to its index in whole->timelines. */
static void add_timelines(struct snapshot *whole, const struct snapshot *part, GHashTable *indexes)
{
    int64_t shift_ms = snapshot_end_ms(whole) - snapshot_end_ms(part);
    for (int gauge = 0; gauge < GAUGES; gauge++)
        series_add(whole->gauges[gauge], part->gauges[gauge], shift_ms);
    for (guint i = 0; i < part->timelines->len; i++) {
        const struct timeline *more = snapshot_timeline(part, i);
        bool is_first = !g_hash_table_contains(indexes, more);
        if (is_first) {
            g_hash_table_insert(indexes, (gpointer)more, GUINT_TO_POINTER(whole->timelines->len));
            struct timeline blank = {more->key, series_blank(whole->gauges[GAUGE_TOTAL]),
                                     .finding.verdict = VERDICT_NONE};
            g_array_append_val(whole->timelines, blank);
        }
        struct timeline *sum = snapshot_timeline(whole, GPOINTER_TO_UINT(g_hash_table_lookup(indexes, more)));
        sum->source = sum->source ? sum->source : snapshot_keep_text(whole, more->source);
        if (more->held_share > sum->held_share) {
            sum->held_by = snapshot_keep_text(whole, more->held_by);
            sum->held_share = more->held_share;
        }
        series_add(sum->series, more->series, shift_ms);
        add_stats(&sum->stats, &more->stats, is_first, whole->texts);
        add_finding(&sum->finding, &more->finding, whole->texts);
    }
}

static void add_scalars(struct snapshot *whole, const struct snapshot *part, bool is_first)
{
    struct run_info *run = &whole->run;
    if (part->run.tracking_stops &&
        (!run->tracking_stops || part->run.first_stop_seconds < run->first_stop_seconds))
        run->first_stop_seconds = part->run.first_stop_seconds;
    schema_merge(snapshot_schema, whole, part, is_first, whole->texts);
}

/*
 * Finds the limit that will be reached first. Runs on one host and in one cgroup use up its limit together.
 */
static void find_nearest_limit(struct snapshot *whole, const GPtrArray *parts)
{
    for (guint i = 0; i < parts->len; i++) {
        const struct snapshot *part = parts->pdata[i];
        double rate = 0;
        for (guint j = 0; j < parts->len && part->forecast.seconds_left; j++) {
            const struct snapshot *other = parts->pdata[j];
            if (g_str_equal(other->run.host, part->run.host) &&
                other->limit.cgroup_id == part->limit.cgroup_id && other->forecast.seconds_left)
                rate += other->forecast.bytes_per_second;
        }
        double seconds = rate ? part->forecast.seconds_left * part->forecast.bytes_per_second / rate : 0;
        if (seconds && (!whole->forecast.seconds_left || seconds < whole->forecast.seconds_left)) {
            whole->forecast.seconds_left = seconds;
            whole->limit = part->limit;
        }
    }
}

/* The id is a hash of the parts' ids, so merging the same runs in the same order gives the same id. */
static void set_run_id(struct snapshot *whole, const GPtrArray *parts)
{
    g_autoptr(GChecksum) id = g_checksum_new(G_CHECKSUM_SHA1);
    for (guint i = 0; i < parts->len; i++) {
        const struct run_info *run = &((const struct snapshot *)parts->pdata[i])->run;
        g_checksum_update(id, (const guchar *)run->id, (gssize)strlen(run->id));
    }
    whole->run.id = snapshot_keep_text(whole, g_checksum_get_string(id));
}

/* Merges either the host snapshots or their GPU snapshots. */
static struct snapshot *merge_parts(const GPtrArray *parts)
{
    assert(parts->len > 0);
    struct snapshot *whole = snapshot_new();
    set_run_id(whole, parts);
    /* The scalars come first, because root_label() needs to know whether all parts have the same host. */
    for (guint i = 0; i < parts->len; i++)
        add_scalars(whole, parts->pdata[i], i == 0);
    const struct snapshot *longest = parts->pdata[0];
    for (guint i = 1; i < parts->len; i++)
        longest = snapshot_end_ms(parts->pdata[i]) > snapshot_end_ms(longest) ? parts->pdata[i] : longest;
    for (int gauge = 0; gauge < GAUGES; gauge++)
        snapshot_set_gauge(whole, gauge, series_blank(longest->gauges[GAUGE_TOTAL]));
    g_autoptr(GHashTable) indexes = g_hash_table_new(line_key_hash, line_key_equal);
    for (guint i = 0; i < parts->len; i++) {
        add_entries(whole, parts->pdata[i]);
        add_processes(whole, parts->pdata[i]);
        add_holders(whole, parts->pdata[i]);
        add_accumulations(whole, parts->pdata[i], i == 0);
        add_resources(whole, parts->pdata[i]);
        add_timelines(whole, parts->pdata[i], indexes);
    }
    accumulations_rank(whole->accumulations);
    resources_rank(whole->resources);
    cgroup_accounts_rank(whole->cgroups);
    find_nearest_limit(whole, parts);
    snapshot_add_up(whole);
    snapshot_rank_timelines(whole);
    return whole;
}

struct snapshot *snapshots_merge(const GPtrArray *parts)
{
    struct snapshot *whole = merge_parts(parts);
    g_autoptr(GPtrArray) gpu_parts = g_ptr_array_new();
    for (guint i = 0; i < parts->len; i++) {
        struct snapshot *gpu = ((struct snapshot *)parts->pdata[i])->gpu;
        if (gpu)
            g_ptr_array_add(gpu_parts, gpu);
    }
    whole->gpu = gpu_parts->len ? merge_parts(gpu_parts) : NULL;
    for (guint i = 0; i < gpu_parts->len; i++) {
        const struct snapshot *part = gpu_parts->pdata[i];
        gpu_stats_merge(&whole->gpu->gpu_stats, &part->gpu_stats, whole->gpu->texts);
    }
    return whole;
}
