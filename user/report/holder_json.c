#include "report/holder_json.h"

#include "base/units.h"
#include "report/holder_wording.h"

static void add_holder(json_object *list, const struct snapshot *snapshot, const struct holder *holder)
{
    json_object *object = json_append_object(list);
    json_add_text(object, "name", holder->name);
    json_add_text(object, "verdict", holder->verdict == VERDICT_NONE ? NULL : verdict_keys[holder->verdict]);
    json_add_text(object, "held_through", hold_keys[holder->hold]);
    json_add_text(object, "program", holder->program);
    json_add_integer(object, "processes", (double)holder->processes);
    json_add_integer(object, "bytes", (double)holder->bytes);
    json_add_integer(object, "objects", (double)holder->objects);
    json_add_integer(object, "gained_bytes", (double)holder->gained_bytes);
    json_add_real(object, "bytes_per_second", holder->bytes_per_second);
    json_add_integer(object, "shared_bytes", (double)holder->shared_bytes);
    json_add_text(object, "also_held_by", *holder->other ? holder->other : NULL);
    json_add_integer(object, "guessed_bytes", (double)holder->guessed_bytes);
    json_add_integer(object, "inherited_objects", (double)holder->inherited_objects);
    json_add_integer(object, "autograd_tensors", (double)holder->graph_tensors);
    json_add_sentence(object, "detail", describe_holder(snapshot, holder));
    json_add_sentence(object, "remedy", advice_on(holder));
}

static void add_stats(json_object *scan, const struct snapshot *snapshot)
{
    const struct scan_stats *stats = &snapshot->holders->stats;
    json_add_sentence(scan, "time", format_moment(stats->time_us / 1000, "%Y-%m-%dT%H:%M:%S"));
    json_add_real(scan, "seconds", stats->seconds);
    json_add_integer(scan, "scans", (double)stats->scans);
    json_add_real(scan, "compared_seconds", stats->compared_seconds);
    json_object_object_add(scan, "is_partial",
                           json_object_new_boolean(holders_are_partial(snapshot->holders)));
    json_add_integer(scan, "processes", (double)stats->processes);
    json_add_integer(scan, "objects", (double)stats->objects);
    json_add_integer(scan, "bytes", (double)stats->bytes);
    json_add_integer(scan, "resident_bytes", (double)stats->resident_bytes);
    json_add_integer(scan, "mapped_file_bytes", (double)stats->file_bytes);
    json_add_integer(scan, "explained_bytes", (double)stats->explained_bytes);
    json_add_integer(scan, "inline_attribute_bytes", (double)stats->inline_bytes);
    json_add_integer(scan, "inherited_bytes", (double)stats->inherited_bytes);
    json_object *gaps = json_add_object(scan, "gaps");
    for (enum gap gap = 0; gap < GAPS; gap++)
        json_add_integer(gaps, gap_keys[gap], (double)stats->gaps[gap]);
    json_add_sentence(scan, "headline", describe_scan(snapshot));
    json_add_sentence(scan, "coverage", describe_coverage(snapshot->holders));
    g_auto(GStrv) caveats = describe_gaps(snapshot);
    json_add_texts(scan, "caveats", caveats);
}

void json_add_scan(json_object *report, const struct snapshot *snapshot)
{
    add_stats(json_add_object(report, "scan"), snapshot);
    json_object *list = json_add_array(report, "holders");
    g_autoptr(GPtrArray) listed = listed_holders(snapshot->holders);
    int64_t rest = snapshot->holders->stats.bytes;
    for (guint i = 0; i < listed->len; i++) {
        add_holder(list, snapshot, listed->pdata[i]);
        rest -= ((const struct holder *)listed->pdata[i])->bytes;
    }
    json_add_integer(report, "other_holders_bytes", (double)rest);
}
