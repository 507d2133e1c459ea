/* Writes a snapshot as Prometheus metrics. Dashboards and alerts depend on the metrics' names and labels. */
#include <math.h>

#include "base/text.h"
#include "base/units.h"
#include "leaks/answer.h"
#include "profile/lines.h"
#include "report/report.h"

#define PREFIX "pyheapbpf_"
/* Past this many groups of processes, the others share the label of OTHER_GROUP. */
#define GROUPS_MAX 256
#define OTHER_GROUP "process=\"other\""

static void start_family(FILE *out, const char *name, const char *help)
{
    fprintf(out, "# HELP " PREFIX "%s %s\n# TYPE " PREFIX "%s %s\n", name, help, name,
            g_str_has_suffix(name, "_total") ? "counter" : "gauge");
}

static void put_value(FILE *out, const char *name, const char *labels, double value)
{
    fprintf(out, *labels ? PREFIX "%s{%s} %.15g\n" : PREFIX "%s%s %.15g\n", name, labels, value);
}

static void put_single(FILE *out, const char *name, const char *help, double value)
{
    start_family(out, name, help);
    put_value(out, name, "", value);
}

/* Appends key="value" to a list of labels, unless the value is empty. */
static void append_label(GString *labels, const char *key, const char *value)
{
    if (!*value)
        return;
    g_autoptr(GString) text = g_string_new(NULL);
    append_printable(text, value, "\"");
    g_string_replace(text, "\\", "\\\\", 0);
    g_string_append_printf(labels, "%s%s=\"%s\"", labels->len ? "," : "", key, text->str);
}

static void put_info(FILE *out, const struct run_info *run)
{
    g_autoptr(GString) labels = g_string_new(NULL);
    append_label(labels, "version", VERSION);
    append_label(labels, "host", run->host);
    start_family(out, "info", "Always 1. The labels give the profiler's version and the host.");
    put_value(out, "info", labels->str, 1);
}

static void put_job(FILE *out, const struct snapshot *snapshot)
{
    put_single(out, "watched_seconds", "Time since the profiler attached.", snapshot->watched_seconds);
    put_single(out, "held_before_bytes",
               "The job's memory use (resident plus swap) when the profiler attached.",
               (double)snapshot->run.baseline_bytes);
    put_single(out, "growth_bytes",
               "The change in the job's memory use (resident plus swap) since the profiler attached.",
               (double)snapshot->breakdown.total_growth);
    put_single(out, "unexplained_bytes", "The part of the growth that the profile does not explain.",
               (double)growth_breakdown_unexplained(&snapshot->breakdown));
    put_single(out, "peak_bytes",
               "The most memory allocated since the attach that the job has held at one time.",
               (double)snapshot->totals.bytes[VIEW_PEAK]);
    put_single(out, "growth_bytes_per_second", "The job's rate of growth, or 0 if it is not growing.",
               snapshot->forecast.bytes_per_second);
    if (snapshot->forecast.seconds_left)
        put_single(out, "time_to_limit_seconds",
                   "Estimated time until the job reaches a memory limit. Absent unless the job is growing.",
                   snapshot->forecast.seconds_left);
    put_single(out, "oom_kills_total", "Processes of the job that the OOM killer has ended.",
               (double)snapshot->kill.count);
}

static void put_kinds(FILE *out, const struct snapshot *snapshot, enum view view, const char *name,
                      const char *help)
{
    uint64_t bytes[KINDS] = {0};
    for (guint i = 0; i < snapshot->entries->len; i++)
        bytes[snapshot_entry(snapshot, i)->kind] += snapshot_entry(snapshot, i)->bytes[view];
    start_family(out, name, help);
    for (enum kind kind = 0; kind < HOST_KINDS; kind++)
        put_value(out, name, short_text("kind=\"%s\"", kind_keys[kind]).text, (double)bytes[kind]);
}

static void put_findings(FILE *out, const struct snapshot *snapshot)
{
    unsigned counts[VERDICT_NONE + 1] = {0};
    for (guint i = 0; i < snapshot->timelines->len; i++)
        counts[snapshot_timeline(snapshot, i)->finding.verdict]++;
    scoped(answer) answer = answer_new(snapshot);
    double rate = 0;
    for (guint i = 0; i < answer->leaks->len; i++)
        rate += leak_at(answer->leaks, i)->bytes_per_second;
    put_single(out, "leaks", "The number of leaks that have been found.", answer->leaks->len);
    put_single(out, "leak_bytes_per_second", "The rate of all those leaks together.", rate);
    start_family(out, "findings", "The number of source lines that have this verdict.");
    for (enum verdict verdict = 0; verdict < VERDICT_NONE; verdict++)
        put_value(out, "findings", short_text("verdict=\"%s\"", verdict_keys[verdict]).text, counts[verdict]);
}

static void put_quality(FILE *out, const struct snapshot *snapshot)
{
    put_single(out, "samples_total", "Allocations, object pools and pages that were sampled.",
               (double)snapshot->totals.samples);
    put_single(out, "sample_interval_bytes",
               "The mean number of bytes between samples, at its highest so far.",
               (double)snapshot->run.sample_interval);
    start_family(out, "lost_total", "Items that the profiler could not record, by type.");
    for (enum loss loss = 0; loss < LOSSES; loss++)
        put_value(out, "lost_total", short_text("what=\"%s\"", loss_keys[loss]).text,
                  (double)snapshot->totals.losses[loss]);
    put_single(out, "paused_seconds_total",
               "Time for which allocation tracking was paused to stay under --max-slowdown.",
               snapshot->run.paused_seconds);
    put_single(out, "bursts_total", "Bursts of allocation tracking between those pauses.",
               (double)snapshot->run.bursts);
    double estimated_bytes = 0, variance = 0;
    for (guint i = 0; i < snapshot->entries->len; i++) {
        const struct entry *entry = snapshot_entry(snapshot, i);
        estimated_bytes += entry->is_estimate ? (double)entry->bytes[VIEW_LIVE] : 0;
        variance += entry->is_estimate ? (double)entry->extras[EXTRA_VARIANCE_KIB2] : 0;
    }
    put_single(out, "estimated_bytes", "Live bytes that are estimated across those pauses.", estimated_bytes);
    put_single(out, "estimated_error_bytes", "The standard error of that estimate.",
               round(1024 * sqrt(variance)));
    if (snapshot->run.slowdown)
        put_single(out, "slowdown_ratio",
                   "Estimated slowdown of the process that was slowed the most; 1 means none.",
                   snapshot->run.slowdown);
}

enum group_metric {
    GROUP_COUNT,
    GROUP_RESIDENT,
    GROUP_LIVE,
    GROUP_LIMIT,
    GROUP_HEADROOM,
    GROUP_METRICS
};

static const char *const group_families[GROUP_METRICS][2] = {
    [GROUP_COUNT] = {"processes", "Running processes of this name, container and rank."},
    [GROUP_RESIDENT] = {"process_resident_bytes", "The memory use (resident plus swap) of these processes."},
    [GROUP_LIVE] = {"process_live_bytes",
                    "Memory that these processes have gained since the attach and still hold."},
    [GROUP_LIMIT] = {"process_limit_bytes",
                     "The memory limit that these processes are closest to: a cgroup's or the machine's."},
    [GROUP_HEADROOM] =
        {"process_headroom_bytes",
         "Memory that is free or reclaimable under the limit that these processes are closest to."},
};

/*
 * The totals of processes that differ only in their pid. The pid is not a label, because a job that keeps
 * starting workers would create time series without bound.
 */
struct group {
    int64_t values[GROUP_METRICS];
};

static struct group *group_of(GHashTable *groups, const struct process_info *process)
{
    g_autoptr(GString) labels = g_string_new(NULL);
    append_label(labels, "process", process->name);
    append_label(labels, "host", process->host);
    append_label(labels, "container_id", process->container);
    append_label(labels, "rank", process->rank >= 0 ? short_text("%lld", (long long)process->rank).text : "");
    if (!g_hash_table_contains(groups, labels->str) && g_hash_table_size(groups) >= GROUPS_MAX)
        g_string_assign(labels, OTHER_GROUP);
    if (!g_hash_table_contains(groups, labels->str))
        g_hash_table_insert(groups, g_strdup(labels->str), g_new0(struct group, 1));
    return g_hash_table_lookup(groups, labels->str);
}

static GHashTable *gather_groups(const struct snapshot *snapshot)
{
    GHashTable *groups = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, g_free);
    g_autoptr(GHashTable) by_root = g_hash_table_new(g_str_hash, g_str_equal);
    for (guint i = 0; i < snapshot->processes->len && !snapshot->run.has_ended; i++) {
        const struct process_info *process = snapshot_process(snapshot, i);
        struct group *group = group_of(groups, process);
        int64_t *values = group->values;
        values[GROUP_COUNT]++;
        if (process->limit.bytes &&
            (!values[GROUP_LIMIT] || process->limit.headroom_bytes < values[GROUP_HEADROOM])) {
            values[GROUP_LIMIT] = process->limit.bytes;
            values[GROUP_HEADROOM] = process->limit.headroom_bytes;
        }
        values[GROUP_RESIDENT] += process->resident_bytes;
        g_hash_table_insert(by_root, (gpointer)process->root, group);
    }
    for (guint i = 0; i < snapshot->entries->len; i++) {
        const struct entry *entry = snapshot_entry(snapshot, i);
        struct group *group = g_hash_table_lookup(by_root, entry->process ? entry->process : "");
        if (group)
            group->values[GROUP_LIVE] += (int64_t)entry->bytes[VIEW_LIVE];
    }
    return groups;
}

static void put_groups(FILE *out, const struct snapshot *snapshot)
{
    g_autoptr(GHashTable) groups = gather_groups(snapshot);
    for (enum group_metric metric = 0; metric < GROUP_METRICS; metric++) {
        start_family(out, group_families[metric][0], group_families[metric][1]);
        GHashTableIter iterator;
        g_hash_table_iter_init(&iterator, groups);
        for (gpointer labels, group; g_hash_table_iter_next(&iterator, &labels, &group);) {
            const int64_t *values = ((struct group *)group)->values;
            /*
             * An unknown limit is left out, because a headroom of 0 would look like a limit that was reached.
             */
            if (metric < GROUP_LIMIT || values[GROUP_LIMIT])
                put_value(out, group_families[metric][0], labels, (double)values[metric]);
        }
    }
}

static void put_cgroups(FILE *out, const struct snapshot *snapshot)
{
    start_family(out, "cgroup_bytes",
                 "What a memory cgroup of the job counts. The parts \"locked\", \"unreclaimable\" and "
                 "\"job\" overlap the others.");
    for (guint i = 0; i < snapshot->cgroups->len * (CGROUP_PARTS + 1); i++) {
        const struct cgroup_account *account = cgroup_account_at(snapshot->cgroups, i / (CGROUP_PARTS + 1));
        enum cgroup_part part = i % (CGROUP_PARTS + 1);
        g_autoptr(GString) labels = g_string_new(NULL);
        append_label(labels, "cgroup", account->directory);
        append_label(labels, "host", account->host);
        append_label(labels, "part", part < CGROUP_PARTS ? cgroup_part_keys[part] : "job");
        if (part == CGROUP_PARTS || account->parts[part])
            put_value(out, "cgroup_bytes", labels->str,
                      (double)(part < CGROUP_PARTS ? cgroup_part_bytes(account, part) : account->job_bytes));
    }
}

static void put_resources(FILE *out, const struct snapshot *snapshot)
{
    double bytes[RESOURCE_KINDS] = {0};
    for (guint i = 0; i < snapshot->resources->len; i++)
        bytes[resource_at(snapshot->resources, i)->kind] +=
            (double)resource_at(snapshot->resources, i)->gained_bytes;
    start_family(out, "resource_growth_bytes",
                 "What the growing tmpfs files, descriptors, threads and children have gained.");
    for (enum resource_kind kind = 0; kind < RESOURCE_KINDS; kind++)
        put_value(out, "resource_growth_bytes", short_text("kind=\"%s\"", resource_kind_keys[kind]).text,
                  bytes[kind]);
    static const char *const families[][2] = {
        {"count_used", "How much of a limit other than memory is in use."},
        {"count_limit", "That limit."},
        {"count_time_to_limit_seconds",
         "Estimated time until the job reaches that limit. Absent unless the count is growing."},
    };
    for (size_t i = 0; i < G_N_ELEMENTS(families); i++) {
        start_family(out, families[i][0], families[i][1]);
        for (enum count_kind kind = 0; kind < COUNT_KINDS; kind++) {
            const struct count_limit *limit = &snapshot->count_limits[kind];
            const double values[] = {(double)limit->used, (double)limit->most, limit->seconds_left};
            if (limit->most && (!i || values[i]))
                put_value(out, families[i][0], short_text("kind=\"%s\"", count_kind_keys[kind]).text,
                          values[i]);
        }
    }
}

static void put_gpus(FILE *out, const struct gpu_stats *stats, bool is_reserved)
{
    const char *name = is_reserved ? "gpu_reserved_bytes" : "gpu_allocated_bytes";
    start_family(out, name,
                 is_reserved
                     ? "GPU memory that torch's allocator has reserved, as in torch.cuda.memory_reserved()."
                     : "GPU memory that tensors occupy, as in torch.cuda.memory_allocated().");
    for (int index = 0; index < GPUS_MAX; index++) {
        const struct gpu_device *device = &stats->devices[index];
        if (device->reports)
            put_value(out, name, short_text("device=\"%d\"", index).text,
                      (double)(is_reserved ? device->reserved_bytes : device->allocated_bytes));
    }
}

void write_metrics(FILE *out, const struct snapshot *snapshot,
                   const struct report_options *options G_GNUC_UNUSED)
{
    put_info(out, &snapshot->run);
    put_job(out, snapshot);
    put_kinds(out, snapshot, VIEW_LIVE, "live_bytes",
              "Memory that the job has gained since the attach and still holds, by kind.");
    put_kinds(out, snapshot, VIEW_ALLOC, "allocated_bytes_total",
              "Memory that the job has allocated since the attach, freed or not, by kind.");
    put_findings(out, snapshot);
    put_groups(out, snapshot);
    put_cgroups(out, snapshot);
    put_resources(out, snapshot);
    put_quality(out, snapshot);
    if (snapshot->gpu) {
        put_gpus(out, &snapshot->gpu->gpu_stats, false);
        put_gpus(out, &snapshot->gpu->gpu_stats, true);
    }
}
