#include "report/resource_json.h"

#include "profile/forecast.h"
#include "report/resource_wording.h"
#include "report/schema_json.h"

/* A timeline in the report has at most this many points after its first. */
#define TIMELINE_POINTS 24

void json_fill_resource(json_object *object, const struct resource *resource)
{
    json_add_text(object, "kind", resource_kind_keys[resource->kind]);
    json_add_text(object, "verdict", verdict_keys[resource->verdict]);
    json_add_owned_text(object, "detail", describe_resource(resource));
    json_add_fields(object, resource_schema, resource);
    json_object_object_add(object, "created_at", NULL);
    if (resource->created_at.function && *resource->created_at.function)
        json_add_fields(json_add_object(object, "created_at"), source_line_schema, &resource->created_at);
}

static struct point moment_of(const GArray *series, guint index)
{
    guint last = series->len - 1;
    return *series_point(series, index * last / MAX(MIN(last, TIMELINE_POINTS), 1));
}

static void add_cgroup(json_object *object, const struct cgroup_account *account)
{
    json_add_fields(object, cgroup_account_schema, account);
    json_add_integer(object, "other_bytes",
                     (double)(cgroup_part_bytes(account, PART_UNRECLAIMABLE) - account->job_bytes));
    const GArray *model = account->parts[PART_UNRECLAIMABLE];
    guint moments = MIN(model->len, TIMELINE_POINTS + 1);
    json_object *seconds = json_add_array(object, "timeline_seconds"),
                *parts = json_add_object(object, "parts");
    for (guint i = 0; i < moments; i++)
        json_object_array_add(seconds, json_object_new_double((double)moment_of(model, i).end_ms / 1000));
    for (enum cgroup_part part = 0; part < CGROUP_PARTS; part++) {
        json_object_object_add(parts, cgroup_part_keys[part], NULL);
        if (!account->parts[part])
            continue;
        json_object *fields = json_add_object(parts, cgroup_part_keys[part]);
        json_add_text(fields, "label", cgroup_part_label(part));
        json_add_integer(fields, "bytes", (double)cgroup_part_bytes(account, part));
        json_add_integer(fields, "gained_bytes", (double)cgroup_part_gain(account, part));
        json_object *timeline = json_add_array(fields, "timeline");
        for (guint i = 0; i < moments; i++) {
            int64_t ms = moment_of(model, i).end_ms;
            json_object_array_add(timeline,
                                  json_object_new_int64(series_over(account->parts[part], ms - 1, ms).mean));
        }
    }
}

void json_add_resources(json_object *report, const struct snapshot *snapshot)
{
    json_object *resources = json_add_array(report, "resources");
    for (guint i = 0; i < snapshot->resources->len; i++)
        json_fill_resource(json_append_object(resources), resource_at(snapshot->resources, i));
    enum count_kind first = first_count_limit(snapshot);
    json_add_text(report, "first_limit",
                  first < COUNT_KINDS               ? count_kind_keys[first]
                  : snapshot->forecast.seconds_left ? "memory"
                                                    : NULL);
    json_object *limits = json_add_object(report, "count_limits");
    for (enum count_kind kind = 0; kind < COUNT_KINDS; kind++) {
        json_object_object_add(limits, count_kind_keys[kind], NULL);
        if (snapshot->count_limits[kind].most)
            json_add_fields(json_add_object(limits, count_kind_keys[kind]), count_limit_schema,
                            &snapshot->count_limits[kind]);
    }
    json_add_owned_text(report, "cgroup_detail", describe_cgroup(snapshot));
    json_object *cgroups = json_add_array(report, "cgroups");
    for (guint i = 0; i < snapshot->cgroups->len; i++)
        add_cgroup(json_append_object(cgroups), cgroup_account_at(snapshot->cgroups, i));
}
