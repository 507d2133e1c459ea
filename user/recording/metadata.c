#include "recording/metadata.h"

#include <string.h>

#include "base/text.h"
#include "profile/verdict.h"
#include "recording/fields.h"
#include "recording/gpu_metadata.h"
#include "recording/process_metadata.h"
#include "recording/scan_metadata.h"

/* pprof shows a comment above each of its reports, unless it starts with "#". */
#define PREFIX "#{\"pyheapbpf\":"
#define FIRST_VERSION_WITH_PROCESSES 5
#define METADATA_BYTES_MAX (32U << 20)

#define OF_SNAPSHOT(key, type, member)                                                                       \
    {                                                                                                        \
        key, type, offsetof(struct snapshot, member)                                                         \
    }
static const struct schema_field snapshot_fields[] = {
    OF_SNAPSHOT("id", FIELD_TEXT, run.id),
    OF_SNAPSHOT("time_us", FIELD_INTEGER, time_us),
    OF_SNAPSHOT("watched_seconds", FIELD_REAL, watched_seconds),
    OF_SNAPSHOT("host", FIELD_TEXT, run.host),
    OF_SNAPSHOT("name", FIELD_TEXT, run.name),
    OF_SNAPSHOT("python", FIELD_TEXT, run.python),
    OF_SNAPSHOT("pid", FIELD_INTEGER, run.pid),
    OF_SNAPSHOT("processes", FIELD_INTEGER, run.processes),
    OF_SNAPSHOT("workers", FIELD_INTEGER, run.workers),
    OF_SNAPSHOT("recordings", FIELD_INTEGER, run.recordings),
    OF_SNAPSHOT("has_ended", FIELD_FLAG, run.has_ended),
    OF_SNAPSHOT("sample_bytes", FIELD_INTEGER, run.sample_interval),
    OF_SNAPSHOT("samples", FIELD_INTEGER, totals.samples),
    OF_SNAPSHOT("saw_allocation", FIELD_FLAG, totals.saw_allocation),
    OF_SNAPSHOT("lost_events", FIELD_INTEGER, totals.losses[LOSS_EVENTS]),
    OF_SNAPSHOT("lost_blocks", FIELD_INTEGER, totals.losses[LOSS_BLOCKS]),
    OF_SNAPSHOT("lost_pools", FIELD_INTEGER, totals.losses[LOSS_POOLS]),
    OF_SNAPSHOT("lost_calls", FIELD_INTEGER, totals.losses[LOSS_CALLS]),
    OF_SNAPSHOT("lost_processes", FIELD_INTEGER, totals.losses[LOSS_PROCESSES]),
    OF_SNAPSHOT("lost_frames", FIELD_INTEGER, totals.losses[LOSS_FRAMES]),
    OF_SNAPSHOT("lost_stacks", FIELD_INTEGER, totals.losses[LOSS_STACKS]),
    OF_SNAPSHOT("slowdown", FIELD_REAL, run.slowdown),
    OF_SNAPSHOT("guard_trips", FIELD_INTEGER, run.tracking_stops),
    OF_SNAPSHOT("first_trip_seconds", FIELD_REAL, run.first_stop_seconds),
    OF_SNAPSHOT("held_before_bytes", FIELD_INTEGER, run.baseline_bytes),
    OF_SNAPSHOT("growth_bytes", FIELD_INTEGER, breakdown.total_growth),
    OF_SNAPSHOT("held_bytes", FIELD_INTEGER, breakdown.held),
    OF_SNAPSHOT("untouched_bytes", FIELD_INTEGER, breakdown.non_resident),
    OF_SNAPSHOT("older_freed_bytes", FIELD_INTEGER, breakdown.pre_attach_freed),
    OF_SNAPSHOT("kept_by_allocator_bytes", FIELD_INTEGER, breakdown.kept),
    OF_SNAPSHOT("survey_age_seconds", FIELD_REAL, breakdown.age_seconds),
    OF_SNAPSHOT("survey_is_unsettled", FIELD_FLAG, breakdown.is_unsettled),
    OF_SNAPSHOT("limit_bytes", FIELD_INTEGER, limit.bytes),
    OF_SNAPSHOT("headroom_bytes", FIELD_INTEGER, limit.headroom_bytes),
    OF_SNAPSHOT("cgroup_version", FIELD_INTEGER, limit.cgroup_version),
    OF_SNAPSHOT("cgroup_id", FIELD_INTEGER, limit.cgroup_id),
    OF_SNAPSHOT("growth_bytes_per_second", FIELD_REAL, forecast.bytes_per_second),
    OF_SNAPSHOT("seconds_to_limit", FIELD_REAL, forecast.seconds_left),
    OF_SNAPSHOT("unjudged_lines", FIELD_INTEGER, unclassified_lines),
    OF_SNAPSHOT("is_difference", FIELD_FLAG, is_difference),
    OF_SNAPSHOT("shrunk_bytes", FIELD_INTEGER, shrunk_bytes),
    {0},
};

/* Older recordings lack these, which are then 0. */
static const struct schema_field later_snapshot_fields[] = {
    OF_SNAPSHOT("ended_bytes", FIELD_INTEGER, breakdown.ended),
    OF_SNAPSHOT("files_released_bytes", FIELD_INTEGER, breakdown.files_released),
    {0},
};

#define OF_LINE(key, member)                                                                                 \
    {                                                                                                        \
        key, FIELD_REAL, offsetof(struct timeline, member)                                                   \
    }
static const struct schema_field line_fields[] = {
    OF_LINE("live_bytes", stats.live_bytes),
    OF_LINE("variance", stats.variance),
    OF_LINE("peak_variance", stats.peak_variance),
    OF_LINE("spikes", stats.spikes),
    OF_LINE("freed_bytes", stats.freed_bytes),
    OF_LINE("freed_byte_seconds", stats.freed_byte_seconds),
    OF_LINE("freed_byte_seconds_squared", stats.freed_byte_seconds_squared),
    OF_LINE("overdue_bytes", stats.overdue_bytes),
    OF_LINE("block_bytes", stats.block_bytes),
    OF_LINE("replacing_share", stats.replacing_share),
    OF_LINE("bytes", finding.bytes),
    OF_LINE("bytes_error", finding.error_bytes),
    OF_LINE("bytes_per_second", finding.bytes_per_second),
    OF_LINE("bytes_per_second_error", finding.error_bytes_per_second),
    OF_LINE("lifetime_seconds", finding.lifetime_seconds),
    OF_LINE("watch_seconds", finding.watch_seconds),
    {0},
};

static const struct schema_field line_holder_fields[] = {
    {"held_by", FIELD_TEXT, offsetof(struct timeline, held_by)},
    OF_LINE("held_share", held_share),
    {0},
};

/* A GPU has a timeline only if it was used. */
static bool has_gauge(const struct snapshot *snapshot, int gauge)
{
    return gauge < HOST_KINDS || gauge >= KINDS ||
           snapshot->gpu_stats.devices[gauge - KIND_FIRST_GPU].reports;
}

static json_object *write_line(const struct timeline *timeline, GHashTable *ids)
{
    json_object *line = json_object_new_object();
    write_line_key(line, timeline->key, ids);
    json_add_text(line, "source", timeline->source);
    json_add_text(line, "verdict", verdict_keys[timeline->finding.verdict]);
    json_add_text(line, "doubt", doubt_keys[timeline->finding.doubt]);
    write_fields(line, line_fields, timeline);
    if (timeline->held_by)
        write_fields(line, line_holder_fields, timeline);
    json_object_object_add(line, "timeline", json_series(timeline->series));
    return line;
}

static void write_files(json_object *files, const GPtrArray *frames)
{
    g_autoptr(GHashTable) paths = g_hash_table_new(g_str_hash, g_str_equal);
    for (guint i = 0; i < frames->len; i++) {
        const struct frame *frame = frames->pdata[i];
        if (!frame->path || !g_hash_table_add(paths, (gpointer)frame->path))
            continue;
        g_autoptr(json_object) path = json_text(frame->path);
        json_object *file = json_add_object(files, json_object_get_string(path));
        json_add_text(file, "short", frame->short_path);
        json_object_object_add(file, "is_library", json_object_new_boolean(frame->in_library));
        if (frame->is_native)
            json_object_object_add(file, "is_native", json_object_new_boolean(true));
    }
}

static void write_part(json_object *object, const struct snapshot *snapshot, GHashTable *ids)
{
    write_fields(object, snapshot_fields, snapshot);
    write_fields(object, later_snapshot_fields, snapshot);
    json_object *gauges = json_add_object(object, "timelines"), *lines = json_add_array(object, "lines");
    for (int gauge = 0; gauge < GAUGES; gauge++) {
        if (has_gauge(snapshot, gauge))
            json_object_object_add(gauges, gauge_key(gauge), json_series(snapshot->gauges[gauge]));
    }
    for (guint i = 0; i < snapshot->timelines->len; i++)
        json_object_array_add(lines, write_line(snapshot_timeline(snapshot, i), ids));
}

char *metadata_write(const struct snapshot *snapshot, const GPtrArray *frames, GHashTable *ids)
{
    g_autoptr(json_object) metadata = json_object_new_object();
    json_add_integer(metadata, "pyheapbpf", RECORDING_VERSION);
    write_part(metadata, snapshot, ids);
    process_metadata_write(metadata, snapshot, ids);
    write_files(json_add_object(metadata, "files"), frames);
    if (snapshot->gpu) {
        json_object *gpu = json_add_object(metadata, "gpu");
        write_part(gpu, snapshot->gpu, ids);
        gpu_metadata_write(gpu, &snapshot->gpu->gpu_stats, ids);
    }
    if (snapshot->holders)
        scan_metadata_write(json_add_object(metadata, "scan"), snapshot->holders);
    return g_strconcat("#", json_compact(metadata), NULL);
}

json_object *metadata_parse(const char *text, GError **error)
{
    if (!g_str_has_prefix(text, PREFIX)) {
        fail(error, "it is not a recording of pyheapbpf; other profiles can be read with `go tool pprof`");
        return NULL;
    }
    gint64 version = g_ascii_strtoll(text + strlen(PREFIX), NULL, 10);
    if (version > RECORDING_VERSION) {
        fail(error,
             "it has format version %" G_GINT64_FORMAT ", and this pyheapbpf reads up to %d; use a newer one",
             version, RECORDING_VERSION);
        return NULL;
    }
    json_object *metadata =
        version > 0 && strlen(text) <= METADATA_BYTES_MAX ? json_tokener_parse(text + 1) : NULL;
    if (!metadata)
        fail(error, "its comment is damaged, or over %u MiB", METADATA_BYTES_MAX >> 20);
    return metadata;
}

struct snapshot *metadata_new_snapshot(json_object *metadata)
{
    struct snapshot *snapshot = snapshot_new();
    snapshot->holders = json_object_object_get(metadata, "scan") ? holders_new() : NULL;
    snapshot->gpu = json_object_object_get(metadata, "gpu") ? snapshot_new() : NULL;
    return snapshot;
}

bool metadata_describe_file(json_object *metadata, struct frame *frame)
{
    json_object *file = json_object_object_get(json_object_object_get(metadata, "files"), frame->path);
    frame->short_path = text_member(file, "short");
    frame->in_library = json_object_get_boolean(typed_member(file, "is_library", json_type_boolean));
    frame->is_native = json_object_get_boolean(typed_member(file, "is_native", json_type_boolean));
    return frame->short_path != NULL;
}

static bool read_line(json_object *line, const GPtrArray *frames, struct snapshot *snapshot)
{
    int verdict = index_of_name(text_member(line, "verdict"), verdict_keys, G_N_ELEMENTS(verdict_keys));
    int doubt = index_of_name(text_member(line, "doubt"), doubt_keys, DOUBTS);
    struct line_key key;
    if (verdict < 0 || doubt < 0 || !read_line_key(line, frames, &key))
        return false;
    struct timeline timeline = {key, read_series(line, "timeline"),
                                snapshot_keep_text(snapshot, text_member(line, "source")),
                                .finding = {verdict, .doubt = doubt}};
    bool is_whole =
        timeline.series && read_fields(line, line_fields, &timeline, snapshot) &&
        (!text_member(line, "held_by") || read_fields(line, line_holder_fields, &timeline, snapshot));
    g_array_append_val(snapshot->timelines, timeline);
    return is_whole;
}

static bool read_part(json_object *metadata, const GPtrArray *frames, struct snapshot *snapshot)
{
    json_object *lines = typed_member(metadata, "lines", json_type_array);
    if (!lines || json_object_array_length(lines) > TIMELINES_MAX ||
        !read_fields(metadata, snapshot_fields, snapshot, snapshot) || snapshot->time_us < 0 ||
        !snapshot->watched_seconds ||
        (json_object_object_get(metadata, later_snapshot_fields->key) &&
         !read_fields(metadata, later_snapshot_fields, snapshot, snapshot)))
        return false;
    for (int gauge = 0; gauge < GAUGES; gauge++) {
        json_object *gauges = json_object_object_get(metadata, "timelines");
        bool is_left_out = !has_gauge(snapshot, gauge) ||
                           (gauge == KIND_OBJECTS &&
                            json_object_get_int(json_object_object_get(metadata, "pyheapbpf")) == 1);
        GArray *series =
            is_left_out ? series_blank(snapshot->gauges[KIND_MALLOC]) : read_series(gauges, gauge_key(gauge));
        if (!series)
            return false;
        snapshot_set_gauge(snapshot, gauge, series);
    }
    for (size_t i = 0; i < json_object_array_length(lines); i++) {
        if (!read_line(json_object_array_get_idx(lines, i), frames, snapshot))
            return false;
    }
    snapshot_rank_timelines(snapshot);
    return true;
}

bool metadata_read(json_object *metadata, const GPtrArray *frames, struct snapshot *snapshot)
{
    json_object *gpu = json_object_object_get(metadata, "gpu");
    bool has_processes =
        json_object_get_int(json_object_object_get(metadata, "pyheapbpf")) >= FIRST_VERSION_WITH_PROCESSES;
    return read_part(metadata, frames, snapshot) &&
           (!has_processes || process_metadata_read(metadata, frames, snapshot)) &&
           (!gpu ||
            (gpu_metadata_read(gpu, frames, snapshot->gpu) && read_part(gpu, frames, snapshot->gpu))) &&
           (!snapshot->holders || scan_metadata_read(json_object_object_get(metadata, "scan"), snapshot));
}
