#include "recording/scan_metadata.h"

#include "base/text.h"
#include "recording/fields.h"

#define OF_SCAN(key, type, member)                                                                           \
    {                                                                                                        \
        key, type, offsetof(struct scan_stats, member)                                                       \
    }
static const struct schema_field scan_fields[] = {
    OF_SCAN("time_us", FIELD_INTEGER, time_us),
    OF_SCAN("seconds", FIELD_REAL, seconds),
    OF_SCAN("scans", FIELD_INTEGER, scans),
    OF_SCAN("compared_seconds", FIELD_REAL, compared_seconds),
    OF_SCAN("processes", FIELD_INTEGER, processes),
    OF_SCAN("running_processes", FIELD_INTEGER, running_processes),
    OF_SCAN("objects", FIELD_INTEGER, objects),
    OF_SCAN("bytes", FIELD_INTEGER, bytes),
    OF_SCAN("resident_bytes", FIELD_INTEGER, resident_bytes),
    OF_SCAN("mapped_file_bytes", FIELD_INTEGER, file_bytes),
    OF_SCAN("explained_bytes", FIELD_INTEGER, explained_bytes),
    OF_SCAN("inline_attribute_bytes", FIELD_INTEGER, inline_bytes),
    OF_SCAN("inherited_bytes", FIELD_INTEGER, inherited_bytes),
    {0},
};

#define OF_HOLDER(key, type, member)                                                                         \
    {                                                                                                        \
        key, type, offsetof(struct holder, member)                                                           \
    }
static const struct schema_field holder_fields[] = {
    OF_HOLDER("program", FIELD_TEXT, program),
    OF_HOLDER("name", FIELD_TEXT, name),
    OF_HOLDER("contents", FIELD_TEXT, contents),
    OF_HOLDER("also_held_by", FIELD_TEXT, other),
    OF_HOLDER("bytes", FIELD_INTEGER, bytes),
    OF_HOLDER("objects", FIELD_INTEGER, objects),
    OF_HOLDER("processes", FIELD_INTEGER, processes),
    OF_HOLDER("shared_bytes", FIELD_INTEGER, shared_bytes),
    OF_HOLDER("guessed_bytes", FIELD_INTEGER, guessed_bytes),
    OF_HOLDER("inherited_objects", FIELD_INTEGER, inherited_objects),
    OF_HOLDER("autograd_tensors", FIELD_INTEGER, graph_tensors),
    OF_HOLDER("gained_bytes", FIELD_INTEGER, gained_bytes),
    OF_HOLDER("bytes_per_second", FIELD_REAL, bytes_per_second),
    {0},
};

void scan_metadata_write(json_object *scan, const struct holders *holders)
{
    write_fields(scan, scan_fields, &holders->stats);
    json_object *gaps = json_add_object(scan, "gaps"), *list = json_add_array(scan, "holders");
    for (enum gap gap = 0; gap < GAPS; gap++)
        json_object_object_add(gaps, gap_keys[gap],
                               json_object_new_int64(recordable(holders->stats.gaps[gap])));
    json_object_object_add(scan, "times", json_series(holders->times));
    g_autoptr(GPtrArray) listed = listed_holders(holders);
    for (guint i = 0; i < listed->len; i++) {
        const struct holder *holder = listed->pdata[i];
        json_object *object = json_append_object(list);
        write_fields(object, holder_fields, holder);
        json_add_text(object, "held_through", hold_keys[holder->hold]);
        json_add_text(object, "verdict", verdict_keys[holder->verdict]);
        json_object_object_add(object, "timeline", holder->series ? json_series(holder->series) : NULL);
    }
}

static bool read_holder(json_object *object, struct snapshot *snapshot)
{
    int hold = index_of_name(text_member(object, "held_through"), hold_keys, HOLDS);
    int verdict = index_of_name(text_member(object, "verdict"), verdict_keys, G_N_ELEMENTS(verdict_keys));
    struct holder holder = {.hold = hold};
    if (hold < 0 || verdict < 0 || !read_fields(object, holder_fields, &holder, snapshot) ||
        holders_find(snapshot->holders, &holder))
        return false;
    struct holder *kept = holders_add(snapshot->holders, &holder);
    kept->verdict = verdict;
    kept->gained_bytes = holder.gained_bytes;
    kept->bytes_per_second = holder.bytes_per_second;
    kept->series = read_series(object, "timeline");
    return kept->series || !json_object_object_get(object, "timeline");
}

bool scan_metadata_read(json_object *scan, struct snapshot *snapshot)
{
    struct holders *holders = snapshot->holders;
    json_object *list = typed_member(scan, "holders", json_type_array);
    holders->times = read_series(scan, "times");
    if (!list || json_object_array_length(list) > LISTED_HOLDERS_MAX || !holders->times ||
        !read_fields(scan, scan_fields, &holders->stats, snapshot) || holders->stats.time_us < 0)
        return false;
    for (enum gap gap = 0; gap < GAPS; gap++) {
        json_object *count = json_object_object_get(json_object_object_get(scan, "gaps"), gap_keys[gap]);
        if (count && !read_integer(count, &holders->stats.gaps[gap]))
            return false;
    }
    for (size_t i = 0; i < json_object_array_length(list); i++) {
        if (!read_holder(json_object_array_get_idx(list, i), snapshot))
            return false;
    }
    holders_rank(holders);
    return true;
}
