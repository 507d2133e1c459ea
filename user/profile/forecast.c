#include "profile/forecast.h"

#include "profile/growth.h"

#define NOTABLE_GROWTH_BYTES (2 << 20)

/* The kernel's figure decides, but it is read too seldom to show a trend as early as the lines do. */
static double job_bytes_per_second(const struct snapshot *snapshot)
{
    const GArray *kernel = snapshot->gauges[GAUGE_UNRECLAIMABLE];
    struct evidence evidence = {kernel, .notable_bytes = NOTABLE_GROWTH_BYTES};
    running_min_measure(&evidence.minimum, kernel);
    double rate = find_growth(&evidence, NULL).bytes_per_second;
    if (rate)
        return rate;
    double bytes = 0;
    for (guint i = 0; i < snapshot->timelines->len; i++) {
        const struct timeline *timeline = snapshot_timeline(snapshot, i);
        /* What a paused line has gained since is in the unwatched heap. */
        if (timeline->finding.verdict == VERDICT_GROWING &&
            series_last(timeline->series)->end_ms == snapshot_end_ms(snapshot)) {
            rate += timeline->finding.bytes_per_second;
            bytes += timeline->finding.bytes;
        }
    }
    /* Blocks that are never touched, or that fill free space, bring no limit nearer. */
    return (double)(series_last(kernel)->mean - series_point(kernel, 0)->mean) >= bytes / 2 ? rate : 0;
}

static double seconds_to(struct memory_limit limit, double bytes_per_second)
{
    return bytes_per_second && limit.bytes ? (double)MAX(limit.headroom_bytes, 1) / bytes_per_second : 0;
}

static gpointer key_of(struct memory_limit limit)
{
    return GSIZE_TO_POINTER(limit_is_unreadable(limit) ? -1 : limit.cgroup_id);
}

static bool has_several_limits(const struct snapshot *snapshot)
{
    for (guint i = 1; i < snapshot->processes->len; i++) {
        if (key_of(snapshot_process(snapshot, i)->limit) != key_of(snapshot_process(snapshot, 0)->limit))
            return true;
    }
    return false;
}

struct pressure {
    struct memory_limit limit;
    double bytes_per_second;
};

/* A growing line's rate is shared among the limits as its bytes are. */
static void add_pressures(GHashTable *by_root, const struct snapshot *snapshot)
{
    g_autoptr(GHashTable) growing = g_hash_table_new(line_key_hash, line_key_equal);
    for (guint i = 0; i < snapshot->timelines->len; i++) {
        struct timeline *timeline = snapshot_timeline(snapshot, i);
        if (timeline->finding.verdict == VERDICT_GROWING && timeline->stats.live_bytes)
            g_hash_table_add(growing, timeline);
    }
    for (guint i = 0; i < snapshot->entries->len; i++) {
        const struct entry *entry = snapshot_entry(snapshot, i);
        const struct timeline *line =
            g_hash_table_lookup(growing, &(struct line_key){blamed_frame(entry->stack), entry->kind});
        struct pressure *pressure =
            line && entry->process ? g_hash_table_lookup(by_root, entry->process) : NULL;
        if (pressure)
            pressure->bytes_per_second +=
                line->finding.bytes_per_second * (double)entry->bytes[VIEW_LIVE] / line->stats.live_bytes;
    }
}

/* As on a node with many containers, where one's growth brings no other's limit nearer. */
static void find_first_limit(struct snapshot *snapshot)
{
    g_autoptr(GHashTable) by_cgroup = g_hash_table_new_full(NULL, NULL, NULL, g_free);
    g_autoptr(GHashTable) by_root = g_hash_table_new(g_str_hash, g_str_equal);
    for (guint i = 0; i < snapshot->processes->len; i++) {
        const struct process_info *process = snapshot_process(snapshot, i);
        gpointer id = key_of(process->limit);
        if (!g_hash_table_contains(by_cgroup, id))
            g_hash_table_insert(by_cgroup, id,
                                g_memdup2(&(struct pressure){process->limit, 0}, sizeof(struct pressure)));
        g_hash_table_insert(by_root, (gpointer)process->root, g_hash_table_lookup(by_cgroup, id));
    }
    add_pressures(by_root, snapshot);
    struct forecast *forecast = &snapshot->forecast;
    GHashTableIter iterator;
    g_hash_table_iter_init(&iterator, by_cgroup);
    for (struct pressure *pressure; g_hash_table_iter_next(&iterator, NULL, (gpointer *)&pressure);) {
        double seconds =
            seconds_to(pressure->limit, pressure->limit.cgroup_version ? pressure->bytes_per_second
                                                                       : forecast->bytes_per_second);
        if (seconds && (!forecast->seconds_left || seconds < forecast->seconds_left)) {
            forecast->seconds_left = seconds;
            snapshot->limit = pressure->limit;
        }
    }
}

void snapshot_forecast(struct snapshot *snapshot)
{
    snapshot->forecast = (struct forecast){job_bytes_per_second(snapshot), 0};
    if (!snapshot->forecast.bytes_per_second || snapshot->run.has_ended)
        return;
    if (has_several_limits(snapshot))
        find_first_limit(snapshot);
    else
        snapshot->forecast.seconds_left = seconds_to(snapshot->limit, snapshot->forecast.bytes_per_second);
}
