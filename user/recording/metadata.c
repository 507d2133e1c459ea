#include "recording/metadata.h"

#include <string.h>

#include "base/text.h"
#include "profile/verdict.h"
#include "recording/accumulation_metadata.h"
#include "recording/fields.h"
#include "recording/gpu_metadata.h"
#include "recording/process_metadata.h"
#include "recording/resource_metadata.h"
#include "recording/scan_metadata.h"

/* pprof prints a comment above each of its reports, unless the comment starts with "#". */
#define PREFIX "#{\"pyheapbpf\":"
#define FIRST_VERSION_WITH_PROCESSES 5
#define METADATA_BYTES_MAX (32U << 20)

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
    write_fields(line, line_stats_schema, &timeline->stats);
    write_fields(line, finding_schema, &timeline->finding);
    if (timeline->held_by)
        write_fields(line, line_holder_schema, timeline);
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

/* Writes what the host snapshot and the GPU snapshot both have. */
static void write_part(json_object *object, const struct snapshot *snapshot, GHashTable *ids)
{
    write_fields(object, snapshot_schema, snapshot);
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
    accumulation_metadata_write(metadata, snapshot);
    resource_metadata_write(metadata, snapshot);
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
        fail(error, "its metadata is damaged, or is larger than the limit of %u MiB",
             METADATA_BYTES_MAX >> 20);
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
    bool is_whole = timeline.series && read_fields(line, line_stats_schema, &timeline.stats, snapshot) &&
                    read_fields(line, finding_schema, &timeline.finding, snapshot) &&
                    (!json_object_object_get(line, "held_by") ||
                     read_fields(line, line_holder_schema, &timeline, snapshot));
    g_array_append_val(snapshot->timelines, timeline);
    return is_whole;
}

static bool read_part(json_object *metadata, const GPtrArray *frames, struct snapshot *snapshot)
{
    json_object *lines = typed_member(metadata, "lines", json_type_array);
    if (!lines || json_object_array_length(lines) > TIMELINES_MAX ||
        !read_fields(metadata, snapshot_schema, snapshot, snapshot) || snapshot->time_us < 0 ||
        !snapshot->watched_seconds)
        return false;
    for (int gauge = 0; gauge < GAUGES; gauge++) {
        json_object *gauges = json_object_object_get(metadata, "timelines");
        /* An unused GPU has no gauge, and a recording has none for the kinds that were added after it. */
        bool is_left_out = !has_gauge(snapshot, gauge) || (gauge >= KIND_OBJECTS && gauge < HOST_KINDS &&
                                                           !json_object_object_get(gauges, gauge_key(gauge)));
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
    return read_part(metadata, frames, snapshot) && accumulation_metadata_read(metadata, snapshot) &&
           resource_metadata_read(metadata, snapshot) &&
           (!has_processes || process_metadata_read(metadata, frames, snapshot)) &&
           (!gpu ||
            (gpu_metadata_read(gpu, frames, snapshot->gpu) && read_part(gpu, frames, snapshot->gpu))) &&
           (!snapshot->holders || scan_metadata_read(json_object_object_get(metadata, "scan"), snapshot));
}
