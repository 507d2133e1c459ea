#include "recording/scan_metadata.h"

#include "base/text.h"
#include "recording/fields.h"

void scan_metadata_write(json_object *scan, const struct holders *holders)
{
    write_fields(scan, scan_schema, &holders->stats);
    json_object *gaps = json_add_object(scan, "gaps"), *list = json_add_array(scan, "holders");
    for (enum gap gap = 0; gap < GAPS; gap++)
        json_object_object_add(gaps, gap_keys[gap],
                               json_object_new_int64(recordable(holders->stats.gaps[gap])));
    json_object_object_add(scan, "times", json_series(holders->times));
    g_autoptr(GPtrArray) listed = listed_holders(holders);
    for (guint i = 0; i < listed->len; i++) {
        const struct holder *holder = listed->pdata[i];
        json_object *object = json_append_object(list);
        write_fields(object, holder_schema, holder);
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
    if (hold < 0 || verdict < 0 || !read_fields(object, holder_schema, &holder, snapshot) ||
        holders_find(snapshot->holders, &holder))
        return false;
    struct holder *kept = holders_add(snapshot->holders, &holder);
    kept->verdict = verdict;
    kept->series = read_series(object, "timeline");
    return kept->series || !json_object_object_get(object, "timeline");
}

bool scan_metadata_read(json_object *scan, struct snapshot *snapshot)
{
    struct holders *holders = snapshot->holders;
    json_object *list = typed_member(scan, "holders", json_type_array);
    holders->times = read_series(scan, "times");
    if (!list || json_object_array_length(list) > LISTED_HOLDERS_MAX || !holders->times ||
        !read_fields(scan, scan_schema, &holders->stats, snapshot) || holders->stats.time_us < 0)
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
