#include "recording/accumulation_metadata.h"

#include "base/text.h"
#include "recording/fields.h"

static void write_accumulation(json_object *object, const struct accumulation *point)
{
    write_fields(object, accumulation_schema, point);
    json_add_text(object, "held_through", hold_keys[point->hold]);
    json_add_text(object, "verdict", verdict_keys[point->verdict]);
    json_add_text(object, "kept_at_outcome", keeping_outcome_keys[point->kept_at.outcome]);
    write_fields(json_add_object(object, "kept_at"), source_line_schema, &point->kept_at.at);
    json_object_object_add(object, "timeline", json_series(point->series));
    json_object *lines = json_add_array(object, "lines"), *types = json_add_array(object, "types");
    for (int i = 0; i < ALLOCATING_LINES_MAX && point->lines[i].bytes; i++) {
        json_object *line = json_append_object(lines);
        write_fields(line, source_line_schema, &point->lines[i].at);
        write_fields(line, allocating_line_schema, &point->lines[i]);
    }
    for (int i = 0; i < COUNTED_TYPES_MAX && point->types[i].count; i++)
        write_fields(json_append_object(types), type_count_schema, &point->types[i]);
}

void accumulation_metadata_write(json_object *metadata, const struct snapshot *snapshot)
{
    json_object *list = snapshot->accumulations->len ? json_add_array(metadata, "accumulations") : NULL;
    for (guint i = 0; i < snapshot->accumulations->len; i++)
        write_accumulation(json_append_object(list), accumulation_at(snapshot->accumulations, i));
}

static bool read_lists(json_object *object, struct accumulation *point, struct snapshot *snapshot)
{
    json_object *lines = typed_member(object, "lines", json_type_array),
                *types = typed_member(object, "types", json_type_array);
    for (size_t i = 0; lines && i < MIN(json_object_array_length(lines), ALLOCATING_LINES_MAX); i++) {
        json_object *line = json_object_array_get_idx(lines, i);
        if (!read_fields(line, source_line_schema, &point->lines[i].at, snapshot) ||
            !read_fields(line, allocating_line_schema, &point->lines[i], snapshot))
            return false;
    }
    for (size_t i = 0; types && i < MIN(json_object_array_length(types), COUNTED_TYPES_MAX); i++) {
        if (!read_fields(json_object_array_get_idx(types, i), type_count_schema, &point->types[i], snapshot))
            return false;
    }
    return lines && types;
}

static bool read_accumulation(json_object *object, struct snapshot *snapshot)
{
    int hold = index_of_name(text_member(object, "held_through"), hold_keys, HOLDS);
    int verdict = index_of_name(text_member(object, "verdict"), verdict_keys, VERDICT_INCONCLUSIVE + 1);
    int outcome =
        index_of_name(text_member(object, "kept_at_outcome"), keeping_outcome_keys, KEEPING_OUTCOMES);
    struct accumulation point = {.hold = hold, .verdict = verdict, .kept_at.outcome = outcome};
    if (hold < 0 || verdict < 0 || outcome < 0 ||
        !read_fields(object, accumulation_schema, &point, snapshot) ||
        !read_fields(json_object_object_get(object, "kept_at"), source_line_schema, &point.kept_at.at,
                     snapshot) ||
        !read_lists(object, &point, snapshot))
        return false;
    point.series = read_series(object, "timeline");
    if (point.series)
        g_array_append_val(snapshot->accumulations, point);
    return point.series != NULL;
}

bool accumulation_metadata_read(json_object *metadata, struct snapshot *snapshot)
{
    json_object *list = typed_member(metadata, "accumulations", json_type_array);
    if (!list)
        return !json_object_object_get(metadata, "accumulations");
    for (size_t i = 0; i < json_object_array_length(list); i++) {
        if (i == ACCUMULATIONS_MAX || !read_accumulation(json_object_array_get_idx(list, i), snapshot))
            return false;
    }
    return true;
}
