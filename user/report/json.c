#include "report/json.h"

#include <math.h>

#include "base/units.h"
#include "profile/verdict.h"
#include "recording/gpu_metadata.h"
#include "report/gpu_wording.h"
#include "report/holder_json.h"
#include "report/holder_wording.h"
#include "report/wording.h"

#define LINES_MAX 1000

static void add_real_or_null(json_object *object, const char *key, double value)
{
    if (value)
        json_add_real(object, key, value);
    else
        json_object_object_add(object, key, NULL);
}

static void add_frame(json_object *object, const struct frame *frame)
{
    bool has_file = frame && frame->path;
    json_add_text(object, "function", frame ? frame->name : NULL);
    json_add_text(object, "file", has_file ? frame->short_path : NULL);
    json_add_text(object, "path", has_file ? frame->path : NULL);
    bool has_line = has_file && (frame->line || !frame->is_native);
    json_object_object_add(object, "line", has_line ? json_object_new_int(frame->line) : NULL);
}

static void add_native_frames(json_object *list, const struct stack *stack)
{
    for (; stack && stack->frame->is_native; stack = stack->caller)
        add_frame(json_append_object(list), stack->frame);
}

static json_object *add_line(json_object *list, const struct line *line)
{
    json_object *object = json_append_object(list);
    json_add_text(object, "verdict",
                  line_verdict(line) == VERDICT_NONE ? NULL : verdict_keys[line_verdict(line)]);
    add_frame(object, line->key.frame);
    json_add_text(object, "kind", kind_keys[line->key.kind]);
    if (line->library_frame)
        add_frame(json_add_object(object, "library"), line->library_frame);
    else
        json_object_object_add(object, "library", NULL);
    add_native_frames(json_add_array(object, "native"), line->native_stack);
    json_add_integer(object, "live_bytes", (double)line->bytes[VIEW_LIVE]);
    json_add_integer(object, "alloc_bytes", (double)line->bytes[VIEW_ALLOC]);
    json_add_integer(object, "peak_bytes", (double)line->bytes[VIEW_PEAK]);
    if (kind_is_gpu(line->key.kind))
        json_add_integer(object, "oom_bytes", (double)line->bytes[VIEW_FAILURE]);
    json_add_integer(object, "live_objects", (double)line->live_objects);
    json_add_integer(object, "alloc_objects", (double)line->alloc_objects);
    return object;
}

static void add_finding(json_object *list, const struct line *line)
{
    const struct finding *finding = &line->timeline->finding;
    json_object *object = add_line(list, line);
    json_add_text(object, "source", line->timeline->source);
    json_add_integer(object, "bytes", finding->bytes);
    json_add_integer(object, "bytes_error", finding->error_bytes);
    json_add_real(object, "bytes_per_second", finding->bytes_per_second);
    json_add_real(object, "bytes_per_second_error", finding->error_bytes_per_second);
    json_add_integer(object, "processes", MAX(line->processes, 1));
    json_add_integer(object, "spikes",
                     finding->verdict == VERDICT_SPIKE ? fmax(line->timeline->stats.spikes, 1) : 0);
    add_real_or_null(object, "lifetime_seconds", finding->lifetime_seconds);
    add_real_or_null(object, "watch_seconds", finding->watch_seconds);
    json_add_sentence(object, "detail", describe_finding(line));
    json_add_text(object, "remedy", remedy_for(line));
    json_add_text(object, "held_by", line->timeline->held_by);
    add_real_or_null(object, "held_share", line->timeline->held_share);
}

static void add_largest_lines(json_object *report, const struct snapshot *snapshot, const GPtrArray *lines,
                              enum view view)
{
    json_object *largest = json_add_array(report, "lines");
    g_autoptr(GPtrArray) ranked = lines_ranked(lines, view);
    uint64_t rest = snapshot->totals.bytes[view];
    for (guint i = 0; i < MIN(ranked->len, LINES_MAX); i++) {
        const struct line *line = ranked->pdata[i];
        if (line->bytes[view] < (uint64_t)notable_bytes(snapshot))
            break;
        add_line(largest, line);
        rest -= line->bytes[view];
    }
    json_add_integer(report, "other_lines_bytes", (double)rest);
}

static void add_lines(json_object *report, const struct snapshot *snapshot, const GPtrArray *lines,
                      enum view view)
{
    json_object *findings = json_add_array(report, "findings"),
                *reclaimable = json_add_array(report, "reclaimable");
    for (guint i = 0; i < lines->len && line_verdict(lines->pdata[i]) != VERDICT_NONE; i++)
        add_finding(line_verdict(lines->pdata[i]) == VERDICT_RECLAIMABLE ? reclaimable : findings,
                    lines->pdata[i]);

    json_object *allocators = json_add_array(report, "allocators");
    g_autoptr(GPtrArray) busiest = busiest_allocators(snapshot, lines);
    for (guint i = 0; i < busiest->len; i++) {
        const struct line *line = busiest->pdata[i];
        json_add_real(add_line(allocators, line), "bytes_per_second",
                      (double)line->bytes[VIEW_ALLOC] / snapshot->watched_seconds);
    }
    add_largest_lines(report, snapshot, lines, view);
}

static void add_job(json_object *job, const struct run_info *run)
{
    json_add_text(job, "name", *run->name ? run->name : NULL);
    json_add_text(job, "host", *run->host ? run->host : NULL);
    json_add_text(job, "python", *run->python ? run->python : NULL);
    json_add_integer(job, "processes", (double)run->processes);
    json_add_integer(job, "recordings", (double)run->recordings);
    json_object_object_add(job, "has_ended", json_object_new_boolean(run->has_ended));
}

static void add_limit(json_object *parent, struct memory_limit limit)
{
    json_object_object_add(parent, "limit", NULL);
    if (!limit.bytes)
        return;
    json_object *object = json_add_object(parent, "limit");
    json_add_text(object, "kind",
                  limit.cgroup_version ? short_text("cgroup v%d", (int)limit.cgroup_version).text
                                       : "machine");
    json_add_integer(object, "bytes", (double)limit.bytes);
    json_add_integer(object, "headroom_bytes", (double)limit.headroom_bytes);
}

static void add_growth(json_object *report, const struct snapshot *snapshot)
{
    const struct growth_breakdown *breakdown = &snapshot->breakdown;
    json_add_integer(report, "growth_bytes", (double)breakdown->total_growth);
    json_add_integer(report, "held_bytes", (double)breakdown->held);
    json_add_integer(report, "untouched_bytes", (double)breakdown->non_resident);
    json_add_integer(report, "older_freed_bytes", (double)breakdown->pre_attach_freed);
    json_add_integer(report, "kept_by_allocator_bytes", (double)breakdown->kept);
    json_add_integer(report, "unexplained_bytes", (double)growth_breakdown_unexplained(breakdown));
    json_add_integer(report, "held_before_bytes", (double)snapshot->run.baseline_bytes);
    json_add_integer(report, "ended_bytes", (double)breakdown->ended);
    json_add_integer(report, "files_released_bytes", (double)breakdown->files_released);
    json_add_real(report, "growth_bytes_per_second", snapshot->forecast.bytes_per_second);
    add_real_or_null(report, "seconds_to_limit", snapshot->forecast.seconds_left);
    add_limit(report, snapshot->limit);
}

static void add_process(json_object *object, const struct process_info *process)
{
    json_add_text(object, "name", process->name);
    json_add_integer(object, "pid", (double)process->pid);
    json_add_text(object, "host", process->host);
    json_add_text(object, "container", *process->container ? process->container : NULL);
    json_object_object_add(object, "rank", process->rank >= 0 ? json_object_new_int64(process->rank) : NULL);
    json_add_text(object, "root", *process->root ? process->root : NULL);
    json_add_integer(object, "resident_bytes", (double)process->resident_bytes);
    add_limit(object, process->limit);
}

static void add_kill(json_object *object, const struct snapshot *snapshot)
{
    const struct oom_kill *kill = &snapshot->kill;
    json_add_integer(object, "count", (double)kill->count);
    json_add_sentence(object, "time", format_moment(kill->time_us / 1000, "%Y-%m-%dT%H:%M:%S"));
    add_process(json_add_object(object, "process"), &kill->victim);
    json_add_integer(object, "held_bytes", (double)kill->held_bytes);
    json_add_sentence(object, "detail", describe_kill(snapshot, true));
    json_object *lines = json_add_array(object, "lines");
    for (int i = 0; i < kill_line_count(kill); i++) {
        json_object *line = json_append_object(lines);
        add_frame(line, kill->lines[i].key.frame);
        json_add_text(line, "kind", kind_keys[kill->lines[i].key.kind]);
        json_add_integer(line, "bytes", (double)kill->lines[i].bytes);
    }
}

static void add_processes(json_object *report, const struct snapshot *snapshot)
{
    json_object *list = json_add_array(report, "processes");
    for (guint i = 0; i < snapshot->processes->len; i++)
        add_process(json_append_object(list), snapshot_process(snapshot, i));
    json_object_object_add(report, "oom_kill", NULL);
    if (snapshot->kill.count)
        add_kill(json_add_object(report, "oom_kill"), snapshot);
}

static void add_quality(json_object *report, const struct snapshot *snapshot)
{
    json_add_integer(report, "sample_bytes", (double)snapshot->run.sample_interval);
    json_add_integer(report, "samples", (double)snapshot->totals.samples);
    json_add_integer(report, "lost_events", (double)totals_lost(&snapshot->totals));
    json_object *losses = json_add_object(report, "losses");
    for (enum loss loss = 0; loss < LOSSES; loss++)
        json_add_integer(losses, loss_keys[loss], (double)snapshot->totals.losses[loss]);
    add_real_or_null(report, "slowdown", snapshot->run.slowdown);
    json_add_integer(report, "guard_trips", (double)snapshot->run.tracking_stops);
    g_auto(GStrv) caveats = describe_caveats(snapshot);
    json_add_texts(report, "caveats", caveats);
}

static void add_failure(json_object *object, const struct snapshot *gpu, const GPtrArray *lines)
{
    const struct gpu_failure *failure = &gpu->gpu_stats.failure;
    json_add_integer(object, "count", (double)failure->count);
    json_add_sentence(object, "time", format_moment(failure->time_us / 1000, "%Y-%m-%dT%H:%M:%S"));
    json_add_integer(object, "pid", (double)failure->pid);
    json_add_integer(object, "device", (double)failure->device);
    add_frame(object, failure->frame);
    json_add_integer(object, "requested_bytes", (double)failure->requested_bytes);
    json_add_integer(object, "allocated_bytes", (double)failure->allocated_bytes);
    json_add_integer(object, "reserved_bytes", (double)failure->reserved_bytes);
    json_add_sentence(object, "detail", describe_failure(gpu));
    add_largest_lines(object, gpu, lines, VIEW_FAILURE);
}

static void add_gpus(json_object *object, const struct snapshot *gpu, enum view view)
{
    json_add_sentence(object, "headline", describe_gpus(gpu));
    json_add_text(object, "silence", *gpu->gpu_stats.no_data_reason ? gpu->gpu_stats.no_data_reason : NULL);
    json_add_integer(object, "growth_bytes", (double)gpu->breakdown.total_growth);
    json_add_integer(object, "held_bytes", (double)gpu->breakdown.held);
    json_add_integer(object, "older_freed_bytes", (double)gpu->breakdown.pre_attach_freed);
    json_add_integer(object, "unexplained_bytes", (double)growth_breakdown_unexplained(&gpu->breakdown));
    json_add_integer(object, "held_before_bytes", (double)gpu->run.baseline_bytes);
    json_add_real(object, "growth_bytes_per_second", gpu->forecast.bytes_per_second);
    json_object *devices = json_add_array(object, "devices");
    for (int index = 0; index < GPUS_MAX; index++) {
        if (!gpu->gpu_stats.devices[index].reports)
            continue;
        json_object *device = json_append_object(devices);
        json_add_integer(device, "device", index);
        gpu_write_device(device, &gpu->gpu_stats.devices[index]);
        json_add_sentence(device, "detail", describe_device(gpu, index));
    }
    g_autoptr(GPtrArray) lines = snapshot_lines(gpu);
    add_lines(object, gpu, lines, view);
    json_object_object_del(object, "reclaimable");
    json_object_object_add(object, "out_of_memory", NULL);
    if (gpu->gpu_stats.failure.count)
        add_failure(json_add_object(object, "out_of_memory"), gpu, lines);
}

json_object *json_report(const struct snapshot *snapshot, const GPtrArray *lines,
                         const struct report_options *options)
{
    json_object *report = json_object_new_object();
    json_add_integer(report, "schema_version", JSON_SCHEMA_VERSION);
    json_add_sentence(report, "time", format_moment(snapshot->time_us / 1000, "%Y-%m-%dT%H:%M:%S"));
    json_add_real(report, "watched_seconds", snapshot->watched_seconds);
    add_job(json_add_object(report, "job"), &snapshot->run);
    bool is_only_scan = snapshot_is_only_scan(snapshot);
    json_add_sentence(report, "headline", is_only_scan ? describe_scan(snapshot) : describe_growth(snapshot));
    json_add_sentence(report, "outlook",
                      is_only_scan ? describe_coverage(snapshot->holders) : describe_forecast(snapshot));
    add_growth(report, snapshot);
    add_quality(report, snapshot);
    add_processes(report, snapshot);
    json_add_text(report, "view",
                  options->shows_holders ? HOLDERS_VIEW
                                         : (options->shows_gpu ? gpu_view_keys : view_keys)[options->view]);
    add_lines(report, snapshot, lines, options->shows_gpu ? VIEW_LIVE : options->view);
    if (snapshot->gpu)
        add_gpus(json_add_object(report, "gpu"), snapshot->gpu,
                 options->shows_gpu ? options->view : VIEW_LIVE);
    if (snapshot->holders)
        json_add_scan(report, snapshot);
    return report;
}

void write_json(FILE *out, const struct snapshot *snapshot, const struct report_options *options)
{
    g_autoptr(GPtrArray) lines = snapshot_lines(snapshot);
    g_autoptr(json_object) report = json_report(snapshot, lines, options);
    int layout = JSON_C_TO_STRING_PRETTY | JSON_C_TO_STRING_SPACED | JSON_C_TO_STRING_NOSLASHESCAPE;
    fprintf(out, "%s\n",
            options->moment ? json_compact(report) : json_object_to_json_string_ext(report, layout));
}
