#include "report/holder_json.h"

#include "base/units.h"
#include "report/holder_wording.h"
#include "report/schema_json.h"

static void add_holder(json_object *list, const struct snapshot *snapshot, const struct holder *holder)
{
    json_object *object = json_append_object(list);
    json_reserve_keys(object, "name verdict held_through program processes bytes objects gained_bytes "
                              "bytes_per_second shared_bytes also_held_by");
    json_add_fields(object, holder_schema, holder);
    json_add_text(object, "verdict", holder->verdict == VERDICT_NONE ? NULL : verdict_keys[holder->verdict]);
    json_add_text(object, "held_through", hold_keys[holder->hold]);
    json_add_owned_text(object, "detail", describe_holder(snapshot, holder));
    json_add_owned_text(object, "remedy", advice_on(snapshot, holder));
}

static void add_stats(json_object *scan, const struct snapshot *snapshot)
{
    const struct scan_stats *stats = &snapshot->holders->stats;
    json_reserve_keys(scan, "time seconds scans compared_seconds is_partial");
    json_add_fields(scan, scan_schema, stats);
    json_add_owned_text(scan, "time", format_utc_time(stats->time_us / 1000, "%Y-%m-%dT%H:%M:%S"));
    json_object_object_add(scan, "is_partial",
                           json_object_new_boolean(holders_are_partial(snapshot->holders)));
    json_object *gaps = json_add_object(scan, "gaps");
    for (enum gap gap = 0; gap < GAPS; gap++)
        json_add_integer(gaps, gap_keys[gap], (double)stats->gaps[gap]);
    int64_t rows[ACCOUNT_ROWS];
    json_object_object_add(scan, "account", NULL);
    if (scan_account(stats, rows)) {
        json_object *account = json_add_object(scan, "account");
        for (enum account_row row = 0; row < ACCOUNT_ROWS; row++)
            json_add_integer(account, account_keys[row], (double)rows[row]);
        json_add_owned_text(account, "detail", describe_account(rows));
        json_add_text(account, "next_step", advice_on_unexplained(snapshot->holders));
    }
    json_add_owned_text(scan, "headline", describe_scan(snapshot));
    json_add_owned_text(scan, "coverage", describe_coverage(snapshot->holders));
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
