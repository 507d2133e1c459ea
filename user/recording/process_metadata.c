#include "recording/process_metadata.h"

#include "recording/fields.h"

static void write_kill(json_object *object, const struct oom_kill *kill, GHashTable *ids)
{
    write_fields(object, oom_kill_schema, kill);
    write_fields(json_add_object(object, "victim"), process_schema, &kill->victim);
    json_object *lines = json_add_array(object, "lines");
    for (int i = 0; i < kill_line_count(kill); i++) {
        json_object *line = json_append_object(lines);
        write_line_key(line, kill->lines[i].key, ids);
        json_add_integer(line, "bytes", (double)kill->lines[i].bytes);
    }
}

void process_metadata_write(json_object *metadata, const struct snapshot *snapshot, GHashTable *ids)
{
    json_object *list = json_add_array(metadata, "process_list");
    for (guint i = 0; i < snapshot->processes->len; i++)
        write_fields(json_append_object(list), process_schema, snapshot_process(snapshot, i));
    if (snapshot->kill.count)
        write_kill(json_add_object(metadata, "oom_kill"), &snapshot->kill, ids);
}

static bool read_held_line(json_object *object, const GPtrArray *frames, struct held_line *line)
{
    return read_line_key(object, frames, &line->key) && line->key.kind < HOST_KINDS &&
           read_integer(json_object_object_get(object, "bytes"), &line->bytes) && line->bytes > 0;
}

static bool read_kill(json_object *object, const GPtrArray *frames, struct snapshot *snapshot)
{
    struct oom_kill *kill = &snapshot->kill;
    json_object *lines = typed_member(object, "lines", json_type_array);
    if (!lines || json_object_array_length(lines) > KILL_LINES_MAX ||
        !read_fields(object, oom_kill_schema, kill, snapshot) ||
        !read_fields(json_object_object_get(object, "victim"), process_schema, &kill->victim, snapshot))
        return false;
    for (size_t i = 0; i < json_object_array_length(lines); i++) {
        if (!read_held_line(json_object_array_get_idx(lines, i), frames, &kill->lines[i]))
            return false;
    }
    return kill->count > 0 && kill->time_us >= 0;
}

bool process_metadata_read(json_object *metadata, const GPtrArray *frames, struct snapshot *snapshot)
{
    json_object *list = typed_member(metadata, "process_list", json_type_array);
    for (size_t i = 0; list && i < json_object_array_length(list); i++) {
        struct process_info info = {0};
        if (!read_fields(json_object_array_get_idx(list, i), process_schema, &info, snapshot))
            return false;
        g_array_append_val(snapshot->processes, info);
    }
    json_object *kill = json_object_object_get(metadata, "oom_kill");
    return list && (!kill || read_kill(kill, frames, snapshot));
}
