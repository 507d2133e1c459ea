#include "profile/forecast.h"

#include "profile/growth.h"

#define NOTABLE_GROWTH_BYTES (2 << 20)

static double rate_of_total(const GArray *total)
{
    struct evidence evidence = {total, .notable_bytes = NOTABLE_GROWTH_BYTES};
    running_min_measure(&evidence.minimum, total);
    return find_growth(&evidence, NULL).bytes_per_second;
}

/* A cgroup that has other processes says nothing about the job. */
static double rate_of_cgroup(const struct cgroup_account *account)
{
    const GArray *total = account->parts[PART_UNRECLAIMABLE];
    if (account->is_shared || !total)
        return 0;
    g_autoptr(GArray) gains = g_array_copy((GArray *)total),
                      offset = series_new(0, -series_point(total, 0)->mean);
    series_add(gains, offset, 0);
    return rate_of_total(gains);
}

/*
 * Prefers the growth rate of the job's total memory use. That total is read too seldom to show a trend as
 * early as the lines do, so the fallback is the sum of the growing lines.
 */
static double job_bytes_per_second(const struct snapshot *snapshot)
{
    const GArray *total = snapshot->gauges[GAUGE_UNRECLAIMABLE];
    double rate = rate_of_total(total);
    if (rate)
        return rate;
    double bytes = 0;
    for (guint i = 0; i < snapshot->timelines->len; i++) {
        const struct timeline *timeline = snapshot_timeline(snapshot, i);
        /*
         * In an old recording, a line's timeline stops if tracking was turned off. What it has gained since
         * then is counted under KIND_UNTRACKED_HEAP.
         */
        if (timeline->finding.verdict == VERDICT_GROWING &&
            series_last(timeline->series)->end_ms == snapshot_end_ms(snapshot)) {
            rate += timeline->finding.bytes_per_second;
            bytes += timeline->finding.bytes;
        }
    }
    /*
     * Blocks that are never touched, or that reuse free space, use up no limit. So the lines' rate counts
     * only if total memory use rose by at least half of their bytes.
     */
    return (double)(series_last(total)->mean - series_point(total, 0)->mean) >= bytes / 2 ? rate : 0;
}

static double seconds_to(struct memory_limit limit, double bytes_per_second)
{
    return bytes_per_second && limit.bytes ? (double)MAX(limit.headroom_bytes, 1) / bytes_per_second : 0;
}

static gpointer limit_key(struct memory_limit limit)
{
    return GSIZE_TO_POINTER(limit_is_unreadable(limit) ? -1 : limit.cgroup_id);
}

static bool has_several_limits(const struct snapshot *snapshot)
{
    for (guint i = 1; i < snapshot->processes->len; i++) {
        if (limit_key(snapshot_process(snapshot, i)->limit) !=
            limit_key(snapshot_process(snapshot, 0)->limit))
            return true;
    }
    return false;
}

/* One memory limit, and how fast the processes under it grow. */
struct limit_usage {
    struct memory_limit limit;
    double bytes_per_second;
};

/* Divides each growing line's rate among the limits, in proportion to the bytes that it holds under each. */
static void add_rates(GHashTable *by_root, const struct snapshot *snapshot)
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
        struct limit_usage *usage =
            line && entry->process ? g_hash_table_lookup(by_root, entry->process) : NULL;
        if (usage)
            usage->bytes_per_second +=
                line->finding.bytes_per_second * (double)entry->bytes[VIEW_LIVE] / line->stats.live_bytes;
    }
}

static void add_kernel_rates(GHashTable *by_cgroup, const struct snapshot *snapshot)
{
    for (guint i = 0; i < snapshot->resources->len * snapshot->processes->len; i++) {
        const struct resource *resource = resource_at(snapshot->resources, i / snapshot->processes->len);
        const struct process_info *process = snapshot_process(snapshot, i % snapshot->processes->len);
        struct limit_usage *usage = g_hash_table_lookup(by_cgroup, limit_key(process->limit));
        if (resource->verdict == VERDICT_GROWING && resource->pid == process->pid)
            usage->bytes_per_second += resource->outside_share * resource->bytes_per_second;
    }
    for (guint i = 0; i < snapshot->cgroups->len; i++) {
        const struct cgroup_account *account = cgroup_account_at(snapshot->cgroups, i);
        struct limit_usage *usage = g_hash_table_lookup(by_cgroup, GSIZE_TO_POINTER(account->id));
        if (usage)
            usage->bytes_per_second = MAX(usage->bytes_per_second, rate_of_cgroup(account));
    }
}

/*
 * Finds the limit that will be reached first when there are several, as on a node with many containers. A
 * cgroup's limit is used up only by its own processes, and the machine's memory by the whole job.
 */
static void find_first_limit(struct snapshot *snapshot)
{
    g_autoptr(GHashTable) by_cgroup = g_hash_table_new_full(NULL, NULL, NULL, g_free);
    g_autoptr(GHashTable) by_root = g_hash_table_new(g_str_hash, g_str_equal);
    for (guint i = 0; i < snapshot->processes->len; i++) {
        const struct process_info *process = snapshot_process(snapshot, i);
        gpointer id = limit_key(process->limit);
        if (!g_hash_table_contains(by_cgroup, id))
            g_hash_table_insert(
                by_cgroup, id,
                g_memdup2(&(struct limit_usage){process->limit, 0}, sizeof(struct limit_usage)));
        g_hash_table_insert(by_root, (gpointer)process->root, g_hash_table_lookup(by_cgroup, id));
    }
    add_rates(by_root, snapshot);
    add_kernel_rates(by_cgroup, snapshot);
    struct forecast *forecast = &snapshot->forecast;
    GHashTableIter iterator;
    g_hash_table_iter_init(&iterator, by_cgroup);
    for (struct limit_usage *usage; g_hash_table_iter_next(&iterator, NULL, (gpointer *)&usage);) {
        double seconds = seconds_to(usage->limit, usage->limit.cgroup_version ? usage->bytes_per_second
                                                                              : forecast->bytes_per_second);
        if (seconds && (!forecast->seconds_left || seconds < forecast->seconds_left)) {
            forecast->seconds_left = seconds;
            snapshot->limit = usage->limit;
        }
    }
}

/* Adds what the kernel keeps for the job. Its own cgroups also count kinds of memory that nothing else shows.
 */
static double with_kernel_memory(const struct snapshot *snapshot, double pages_rate)
{
    double inside = 0, outside = 0, in_cgroups = 0;
    for (guint i = 0; i < snapshot->resources->len; i++) {
        const struct resource *resource = resource_at(snapshot->resources, i);
        double rate = resource->verdict == VERDICT_GROWING ? resource->bytes_per_second : 0;
        outside += resource->outside_share * rate;
        inside += (1 - resource->outside_share) * rate;
    }
    for (guint i = 0; i < snapshot->cgroups->len; i++)
        in_cgroups += rate_of_cgroup(cgroup_account_at(snapshot->cgroups, i));
    return MAX(MAX(pages_rate, inside) + outside, in_cgroups);
}

void snapshot_forecast(struct snapshot *snapshot)
{
    snapshot_forecast_at(snapshot, job_bytes_per_second(snapshot));
}

void snapshot_forecast_at(struct snapshot *snapshot, double bytes_per_second)
{
    snapshot->forecast =
        (struct forecast){with_kernel_memory(snapshot, bytes_per_second), 0, bytes_per_second};
    if (!snapshot->forecast.bytes_per_second || snapshot->run.has_ended)
        return;
    if (has_several_limits(snapshot))
        find_first_limit(snapshot);
    else
        snapshot->forecast.seconds_left = seconds_to(snapshot->limit, snapshot->forecast.bytes_per_second);
}

enum count_kind first_count_limit(const struct snapshot *snapshot)
{
    enum count_kind first = COUNT_KINDS;
    double seconds = snapshot->forecast.seconds_left;
    for (enum count_kind kind = 0; kind < COUNT_KINDS; kind++) {
        double own = snapshot->count_limits[kind].seconds_left;
        if (own && (!seconds || own < seconds))
            first = kind, seconds = own;
    }
    return first;
}
