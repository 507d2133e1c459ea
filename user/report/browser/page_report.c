#include "report/browser/page_report.h"

#include "recording/fields.h"
#include "report/answer_wording.h"
#include "report/gpu_wording.h"
#include "report/labels.h"
#include "report/leak_json.h"
#include "report/leak_wording.h"
#include "report/wording.h"

#define CURVE_POINTS 32

/* Returns the means of a series at even steps, or its highs, which is all that a small curve needs. */
static json_object *curve_of(const GArray *series, bool shows_highs)
{
    json_object *curve = json_object_new_array();
    int64_t end_ms = series_last(series)->end_ms;
    for (int i = 0; i < CURVE_POINTS; i++) {
        struct point point = series_over(series, end_ms * i / CURVE_POINTS, end_ms * (i + 1) / CURVE_POINTS);
        json_object_array_add(curve, json_object_new_int64(shows_highs ? point.high : point.mean));
    }
    return curve;
}

static json_object *element(json_object *parent, const char *key, size_t index)
{
    return json_object_array_get_idx(json_object_object_get(parent, key), index);
}

/* The page adds its table of lines up from the stacks, so the report's own tables are dropped. */
static void extend_lines(json_object *part, const GPtrArray *lines)
{
    static const char *const roles[] = {[LINE_IS_ALONE] = "alone",
                                        [LINE_IS_EXPLAINED] = "explained",
                                        [LINE_IS_PART_OF_LEAK] = "leak",
                                        [LINE_IS_LEAK] = "leak"};
    size_t findings = 0, files = 0;
    for (guint i = 0; i < lines->len && line_verdict(lines->pdata[i]) != VERDICT_NONE; i++) {
        const struct line *line = lines->pdata[i];
        json_object *finding = line_verdict(line) == VERDICT_RECLAIMABLE
                                   ? element(part, "reclaimable", files++)
                                   : element(part, "findings", findings++);
        if (!finding)
            continue;
        json_add_text(finding, "role", roles[line->role]);
        json_object_object_add(finding, "curve",
                               curve_of(line->timeline->series, line_verdict(line) == VERDICT_SPIKE));
    }
    json_object_object_del(part, "lines");
    json_object_object_del(part, "allocators");
}

static const GArray *series_of(const struct leak *leak)
{
    if (leak->resource && leak_is_mainly_resource(leak))
        return leak->resource->counts;
    assert(leak->point || leak->line);
    return leak->point ? leak->point->series : leak->line->timeline->series;
}

static void extend_leak(json_object *object, const struct snapshot *snapshot, const struct leak *leak)
{
    const struct holder *holder = leak_find_holder(snapshot, leak);
    json_add_owned_text(object, "name", name_leak(leak));
    json_add_text(object, "holder_id", holder ? holder->id : NULL);
    json_add_integer(object, "only_pid", (double)leak_only_pid(leak));
    json_object_object_add(object, "curve", curve_of(series_of(leak), false));
}

static void extend_answer(json_object *report, const struct snapshot *snapshot, const struct answer *answer)
{
    static const char *const tones[] = {
        [TONE_LEAK] = "leak", [TONE_DOUBT] = "doubt", [TONE_CLEAR] = "clear", [TONE_NEUTRAL] = "neutral"};
    json_add_owned_text(report, "title", title_answer(snapshot, answer));
    json_add_text(report, "tone", tones[answer_tone(snapshot, answer)]);
    for (guint i = 0; i < answer->gpu_leaks->len; i++)
        json_fill_leak(json_append_object(json_object_object_get(report, "leaks")), snapshot,
                       leak_at(answer->gpu_leaks, i));
    for (guint i = 0; i < answer_leak_count(answer); i++)
        extend_leak(element(report, "leaks", i), snapshot, answer_leak(answer, i));
    for (guint i = 0; i < answer->suspects->len; i++)
        extend_leak(element(report, "suspects", i), snapshot,
                    &(struct leak){.point = answer->suspects->pdata[i]});
    for (guint i = 0; i < answer->filling->len; i++)
        extend_leak(element(report, "filling", i), snapshot,
                    &(struct leak){.point = answer->filling->pdata[i]});
}

/* Gives the reason for each view that has nothing to draw, or whose bytes would mislead. */
static void add_empty_views(json_object *reasons, const struct snapshot *part)
{
    for (enum view view = 0; view < VIEW_FAILURE; view++) {
        if (!part->totals.bytes[view] || (view == VIEW_PEAK && !snapshot_knows_peak(part)))
            json_add_owned_text(reasons, view_keys[view], explain_empty(part, view));
    }
}

json_object *page_report(const struct snapshot *snapshot, const struct report_options *options)
{
    scoped(answer) answer = answer_new(snapshot);
    json_object *report = json_report(snapshot, answer, options);
    json_add_owned_text(report, "breakdown", describe_breakdown(&snapshot->breakdown, false));
    json_add_owned_text(report, "run_statistics", describe_run(snapshot));
    extend_answer(report, snapshot, answer);
    extend_lines(report, answer->lines);
    json_object *empty = json_add_object(report, "empty_views");
    add_empty_views(empty, snapshot);
    if (snapshot->gpu) {
        json_object *gpu = json_object_object_get(report, "gpu");
        extend_lines(gpu, answer->gpu_lines);
        json_add_owned_text(gpu, "breakdown", describe_gpu_breakdown(snapshot->gpu));
        json_object_object_add(gpu, "is_peak_view_known",
                               json_object_new_boolean(snapshot_knows_peak(snapshot->gpu)));
        if (!snapshot_knows_peak(snapshot->gpu))
            json_add_owned_text(empty, gpu_view_keys[VIEW_PEAK], explain_empty(snapshot->gpu, VIEW_PEAK));
    }
    g_autoptr(GPtrArray) listed = snapshot->holders ? listed_holders(snapshot->holders) : NULL;
    for (guint i = 0; listed && i < listed->len; i++)
        json_add_text(element(report, "holders", i), "id", ((const struct holder *)listed->pdata[i])->id);
    return report;
}

json_object *page_timeline(const struct snapshot *snapshot)
{
    json_object *timeline = json_object_new_object(), *kinds = json_add_array(timeline, "kinds");
    for (enum kind kind = 0; kind < HOST_KINDS; kind++)
        json_object_array_add(kinds, json_series(snapshot->gauges[kind]));
    json_object_object_add(timeline, "total", json_series(snapshot->gauges[GAUGE_TOTAL]));
    json_object_object_add(timeline, "gpu",
                           snapshot->gpu ? json_series(snapshot->gpu->gauges[GAUGE_TOTAL]) : NULL);
    return timeline;
}

json_object *page_labels(void)
{
    json_object *labels = json_object_new_object(), *kinds = json_add_array(labels, "kinds");
    for (enum kind kind = 0; kind < KINDS; kind++) {
        json_object *object = json_append_object(kinds);
        json_add_text(object, "key", kind_keys[kind]);
        json_add_text(object, "label", kind_label(kind));
        json_object_object_add(object, "is_gpu", json_object_new_boolean(kind_is_gpu(kind)));
    }
    json_object *frames = json_add_object(labels, "frames"), *views = json_add_object(labels, "views");
    for (size_t i = 0; placeholder_frame(i); i++)
        json_add_text(frames, placeholder_frame(i),
                      frame_label(&(struct frame){.name = placeholder_frame(i)}));
    for (enum view view = 0; view < VIEWS; view++) {
        if (view_keys[view])
            json_add_text(views, view_keys[view], view_meaning(&(struct report_options){.view = view}));
        json_add_text(views, gpu_view_keys[view],
                      view_meaning(&(struct report_options){view, .shows_gpu = true}));
    }
    json_add_text(views, HOLDERS_VIEW, view_meaning(&(struct report_options){.shows_holders = true}));
    return labels;
}
