#include "report/json.h"

#include <math.h>

#include "base/units.h"
#include "leaks/peak.h"
#include "profile/verdict.h"
#include "report/gpu_wording.h"
#include "report/holder_json.h"
#include "report/holder_wording.h"
#include "report/leak_json.h"
#include "report/leak_wording.h"
#include "report/resource_json.h"
#include "report/schema_json.h"
#include "report/wording.h"

#define LINES_MAX 1000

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

/* Appends an object for the line to `list`, and returns it so that the caller can add to it. */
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
    json_reserve_keys(object, "source bytes bytes_error bytes_per_second bytes_per_second_error processes "
                              "spikes lifetime_seconds watch_seconds detail remedy");
    json_add_fields(object, finding_schema, finding);
    json_add_fields(object, line_holder_schema, line->timeline);
    json_add_fields(object, line_stats_schema, &line->timeline->stats);
    json_add_text(object, "source", line->timeline->source);
    json_add_integer(object, "processes", MAX(line->processes, 1));
    json_add_integer(object, "spikes",
                     finding->verdict == VERDICT_SPIKE ? fmax(line->timeline->stats.spikes, 1) : 0);
    json_add_owned_text(object, "detail", describe_finding(line));
    json_add_text(object, "remedy", remedy_for(line));
}

/* Adds the largest lines in `view` as "lines", and the bytes of all the others as "other_lines_bytes". */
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

/* Sets "limit" to null, or to an object that json_add_fields() then completes. */
static void start_limit(json_object *parent, struct memory_limit limit)
{
    json_object_object_add(parent, "limit", NULL);
    if (limit.bytes)
        json_add_text(json_add_object(parent, "limit"), "kind",
                      limit.cgroup_version ? short_text("cgroup v%d", (int)limit.cgroup_version).text
                                           : "machine");
}

static void add_process(json_object *object, const struct process_info *process)
{
    json_reserve_keys(object, "name pid host container rank root resident_bytes");
    start_limit(object, process->limit);
    json_add_fields(object, process_schema, process);
}

static void add_kill(json_object *object, const struct snapshot *snapshot)
{
    const struct oom_kill *kill = &snapshot->kill;
    json_reserve_keys(object, "count time process");
    json_add_fields(object, oom_kill_schema, kill);
    json_add_owned_text(object, "time", format_utc_time(kill->time_us / 1000, "%Y-%m-%dT%H:%M:%S"));
    add_process(json_add_object(object, "process"), &kill->victim);
    json_add_owned_text(object, "detail", describe_kill(snapshot, true));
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

/* Adds the snapshot's schema fields, and the values that are derived from them. */
static void add_overview(json_object *report, const struct snapshot *snapshot, const struct answer *answer)
{
    json_reserve_keys(report,
                      "time watched_seconds job headline outlook conclusion leaks growth_bytes held_bytes "
                      "untouched_bytes older_freed_bytes kept_by_allocator_bytes unexplained_bytes "
                      "held_before_bytes ended_bytes files_released_bytes growth_bytes_per_second "
                      "seconds_to_limit limit sample_bytes samples lost_events");
    json_reserve_keys(json_add_object(report, "job"), "name host");
    start_limit(report, snapshot->limit);
    json_add_fields(report, snapshot_schema, snapshot);

    json_add_owned_text(report, "time", format_utc_time(snapshot->time_us / 1000, "%Y-%m-%dT%H:%M:%S"));
    bool is_only_scan = snapshot_is_only_scan(snapshot);
    json_add_owned_text(report, "headline",
                        is_only_scan ? describe_scan(snapshot) : describe_growth(snapshot));
    json_add_owned_text(report, "outlook",
                        is_only_scan ? describe_coverage(snapshot->holders)
                                     : describe_outlook(snapshot, answer));
    json_add_integer(report, "unexplained_bytes", (double)growth_breakdown_unexplained(&snapshot->breakdown));
    json_add_integer(report, "peak_memory_bytes", job_peak_bytes(snapshot));
    json_object_object_add(report, "is_peak_view_known",
                           json_object_new_boolean(snapshot_knows_peak(snapshot)));
    json_add_integer(report, "lost_events", (double)totals_lost(&snapshot->totals));
    g_auto(GStrv) caveats = describe_caveats(snapshot);
    json_add_texts(report, "caveats", caveats);
    g_autofree char *shortfall = is_only_scan ? NULL : describe_scan_shortfall(snapshot);
    if (shortfall)
        json_object_array_add(json_object_object_get(report, "caveats"), json_text(shortfall));
    json_add_answer(report, snapshot, answer);
}

static void add_failure(json_object *object, const struct snapshot *gpu, const GPtrArray *lines)
{
    const struct gpu_failure *failure = &gpu->gpu_stats.failure;
    json_reserve_keys(object, "count time pid device");
    json_add_owned_text(object, "time", format_utc_time(failure->time_us / 1000, "%Y-%m-%dT%H:%M:%S"));
    add_frame(object, failure->frame);
    json_add_fields(object, gpu_failure_schema, failure);
    json_add_owned_text(object, "detail", describe_failure(gpu));
    add_largest_lines(object, gpu, lines, VIEW_FAILURE);
}

static void add_gpus(json_object *object, const struct snapshot *gpu, enum view view)
{
    json_add_owned_text(object, "headline", describe_gpus(gpu));
    json_reserve_keys(object, "silence growth_bytes held_bytes older_freed_bytes unexplained_bytes");
    json_add_fields(object, gpu_stats_schema, &gpu->gpu_stats);
    json_add_fields_with(object, snapshot_schema, gpu, JSON_ALSO_FOR_GPU);
    json_add_integer(object, "unexplained_bytes", (double)growth_breakdown_unexplained(&gpu->breakdown));
    json_object *devices = json_add_array(object, "devices");
    for (int index = 0; index < GPUS_MAX; index++) {
        if (!gpu->gpu_stats.devices[index].reports)
            continue;
        json_object *device = json_append_object(devices);
        json_add_integer(device, "device", index);
        json_add_fields(device, gpu_device_schema, &gpu->gpu_stats.devices[index]);
        json_add_owned_text(device, "detail", describe_device(gpu, index));
    }
    g_autoptr(GPtrArray) lines = snapshot_lines(gpu);
    add_lines(object, gpu, lines, view);
    json_object_object_del(object, "reclaimable");
    json_object_object_add(object, "out_of_memory", NULL);
    if (gpu->gpu_stats.failure.count)
        add_failure(json_add_object(object, "out_of_memory"), gpu, lines);
}

json_object *json_report(const struct snapshot *snapshot, const struct answer *answer,
                         const struct report_options *options)
{
    json_object *report = json_object_new_object();
    json_add_integer(report, "schema_version", JSON_SCHEMA_VERSION);
    add_overview(report, snapshot, answer);
    add_processes(report, snapshot);
    json_add_resources(report, snapshot);
    json_add_text(report, "view",
                  options->shows_holders ? HOLDERS_VIEW
                                         : (options->shows_gpu ? gpu_view_keys : view_keys)[options->view]);
    add_lines(report, snapshot, answer->lines, options->shows_gpu ? VIEW_LIVE : options->view);
    if (snapshot->gpu)
        add_gpus(json_add_object(report, "gpu"), snapshot->gpu,
                 options->shows_gpu ? options->view : VIEW_LIVE);
    if (snapshot->holders)
        json_add_scan(report, snapshot);
    return report;
}

void write_json(FILE *out, const struct snapshot *snapshot, const struct report_options *options)
{
    scoped(answer) answer = answer_new(snapshot);
    g_autoptr(json_object) report = json_report(snapshot, answer, options);
    int layout = JSON_C_TO_STRING_PRETTY | JSON_C_TO_STRING_SPACED | JSON_C_TO_STRING_NOSLASHESCAPE;
    fprintf(out, "%s\n",
            options->moment ? json_compact(report) : json_object_to_json_string_ext(report, layout));
}
