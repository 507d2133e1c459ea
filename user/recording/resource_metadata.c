#include "recording/resource_metadata.h"

#include "base/text.h"
#include "recording/fields.h"

static void write_resource(json_object *object, const struct resource *resource)
{
    write_fields(object, resource_schema, resource);
    json_add_text(object, "kind", resource_kind_keys[resource->kind]);
    json_add_text(object, "verdict", verdict_keys[resource->verdict]);
    write_fields(json_add_object(object, "created_at"), source_line_schema, &resource->created_at);
    json_object_object_add(object, "counts", json_series(resource->counts));
    json_object_object_add(object, "timeline", json_series(resource->sizes));
}

static void write_cgroup(json_object *object, const struct cgroup_account *account)
{
    write_fields(object, cgroup_account_schema, account);
    json_object *timelines = json_add_object(object, "timelines");
    for (enum cgroup_part part = 0; part < CGROUP_PARTS; part++) {
        if (account->parts[part])
            json_object_object_add(timelines, cgroup_part_keys[part], json_series(account->parts[part]));
    }
}

void resource_metadata_write(json_object *metadata, const struct snapshot *snapshot)
{
    json_object *resources = json_add_array(metadata, "resources"),
                *cgroups = json_add_array(metadata, "cgroups"),
                *limits = json_add_object(metadata, "count_limits");
    for (guint i = 0; i < snapshot->resources->len; i++)
        write_resource(json_append_object(resources), resource_at(snapshot->resources, i));
    for (guint i = 0; i < snapshot->cgroups->len; i++)
        write_cgroup(json_append_object(cgroups), cgroup_account_at(snapshot->cgroups, i));
    for (enum count_kind kind = 0; kind < COUNT_KINDS; kind++) {
        if (snapshot->count_limits[kind].most)
            write_fields(json_add_object(limits, count_kind_keys[kind]), count_limit_schema,
                         &snapshot->count_limits[kind]);
    }
}

static bool read_resource(json_object *object, struct snapshot *snapshot)
{
    int kind = index_of_name(text_member(object, "kind"), resource_kind_keys, RESOURCE_KINDS);
    int verdict = index_of_name(text_member(object, "verdict"), verdict_keys, VERDICT_INCONCLUSIVE + 1);
    struct resource resource = {.kind = kind, .verdict = verdict};
    if (kind < 0 || verdict < 0 || !read_fields(object, resource_schema, &resource, snapshot) ||
        resource.outside_share > 1 ||
        !read_fields(json_object_object_get(object, "created_at"), source_line_schema, &resource.created_at,
                     snapshot))
        return false;
    resource.counts = read_series(object, "counts");
    resource.sizes = read_series(object, "timeline");
    g_array_append_val(snapshot->resources, resource);
    return resource.counts && resource.sizes;
}

static bool read_cgroup(json_object *object, struct snapshot *snapshot)
{
    struct cgroup_account account = {0};
    bool is_valid = read_fields(object, cgroup_account_schema, &account, snapshot);
    json_object *timelines = typed_member(object, "timelines", json_type_object);
    for (enum cgroup_part part = 0; part < CGROUP_PARTS && is_valid; part++) {
        account.parts[part] = read_series(timelines, cgroup_part_keys[part]);
        is_valid = account.parts[part] || !json_object_object_get(timelines, cgroup_part_keys[part]);
    }
    g_array_append_val(snapshot->cgroups, account);
    return is_valid && account.parts[PART_UNRECLAIMABLE];
}

static bool read_list(json_object *list, size_t length_max, bool (*read)(json_object *, struct snapshot *),
                      struct snapshot *snapshot)
{
    if (!json_object_is_type(list, json_type_array))
        return !list;
    for (size_t i = 0; i < json_object_array_length(list); i++) {
        if (i == length_max || !read(json_object_array_get_idx(list, i), snapshot))
            return false;
    }
    return true;
}

bool resource_metadata_read(json_object *metadata, struct snapshot *snapshot)
{
    for (enum count_kind kind = 0; kind < COUNT_KINDS; kind++) {
        json_object *limit =
            json_object_object_get(json_object_object_get(metadata, "count_limits"), count_kind_keys[kind]);
        if (limit && (!read_fields(limit, count_limit_schema, &snapshot->count_limits[kind], snapshot) ||
                      snapshot->count_limits[kind].most <= 0))
            return false;
    }
    return read_list(json_object_object_get(metadata, "resources"), RESOURCES_MAX, read_resource, snapshot) &&
           read_list(json_object_object_get(metadata, "cgroups"), CGROUP_ACCOUNTS_MAX, read_cgroup, snapshot);
}
