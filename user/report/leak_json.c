#include "report/leak_json.h"

#include <math.h>

#include "report/leak_wording.h"
#include "report/resource_json.h"
#include "report/schema_json.h"

static void add_real_or_null(json_object *object, const char *key, double value)
{
    json_object_object_add(object, key, NULL);
    if (value > 0)
        json_add_real(object, key, value);
}

static void add_integer_or_null(json_object *object, const char *key, int64_t value, int64_t least)
{
    json_object_object_add(object, key, value >= least ? json_object_new_int64(value) : NULL);
}

/* Adds the same keys whether or not there is a point. */
static void add_point(json_object *object, const struct accumulation *point)
{
    const struct accumulation none = {.rank = -1};
    const struct accumulation *shown = point ? point : &none;
    json_add_text(object, "held_through", point ? hold_keys[point->hold] : NULL);
    json_add_text(object, "holder_name", shown->holder);
    json_add_text(object, "program", shown->program);
    add_integer_or_null(object, "processes", shown->processes, 1);
    add_integer_or_null(object, "pid", shown->pid, 1);
    add_integer_or_null(object, "rank", shown->rank, 0);
    json_add_text(object, "type", shown->type && *shown->type ? shown->type : NULL);
    add_integer_or_null(object, "total_bytes", shown->bytes, 1);
    add_integer_or_null(object, "items", shown->items, 1);
    add_real_or_null(object, "items_per_second", shown->items_per_second);
    add_integer_or_null(object, "bound_items", shown->bound_items, 1);
    add_integer_or_null(object, "bound_bytes", shown->bound_bytes, 1);
    add_integer_or_null(object, "autograd_nodes", shown->graph_nodes, 1);
    json_add_integer(object, "estimated_bytes", (double)shown->estimated_bytes);
    json_object *types = json_add_array(object, "objects");
    for (int i = 0; i < COUNTED_TYPES_MAX && shown->types[i].count; i++)
        json_add_fields(json_append_object(types), type_count_schema, &shown->types[i]);
}

static void add_lines(json_object *object, const struct leak *leak)
{
    bool is_created = leak_is_fixed_where_created(leak),
         is_stored = !is_created && leak_has_keeping_line(leak);
    const struct source_line *line = leak_line_to_fix(leak);
    json_object_object_add(object, "kept_at", NULL);
    if (line) {
        json_object *kept_at = json_add_object(object, "kept_at");
        json_add_fields(kept_at, source_line_schema, line);
        json_add_text(kept_at, "how", is_created ? "created" : is_stored ? "stored" : "allocated");
        add_real_or_null(kept_at, "share", is_stored ? leak->point->kept_at.share : 0);
    }
    json_add_text(object, "kept_at_outcome",
                  leak->point ? keeping_outcome_keys[leak->point->kept_at.outcome] : NULL);
    json_add_owned_text(object, "kept_at_detail", explain_missing_line(leak));
    json_object *list = json_add_array(object, "allocated_at");
    for (int i = 0; i < ALLOCATING_LINES_MAX && leak->allocated_at[i].bytes; i++) {
        json_object *allocating = json_append_object(list);
        json_add_fields(allocating, source_line_schema, &leak->allocated_at[i].at);
        json_add_fields(allocating, allocating_line_schema, &leak->allocated_at[i]);
    }
}

static const char *leak_kind_key(const struct leak *leak)
{
    if (leak_is_mainly_resource(leak))
        return resource_kind_keys[leak->resource->kind];
    return leak->line ? kind_keys[leak->line->key.kind] : NULL;
}

void json_fill_leak(json_object *object, const struct snapshot *snapshot, const struct leak *leak)
{
    json_add_text(object, "holder", leak_holder(leak));
    json_add_integer(object, "bytes", leak->bytes);
    json_add_real(object, "bytes_per_second", leak->bytes_per_second);
    json_add_integer(object, "pinned_bytes", leak->pinned_bytes);
    json_add_owned_text(object, "detail", describe_leak(snapshot, leak));
    json_add_owned_text(object, "remedy", advice_on_leak(leak));
    add_lines(object, leak);
    json_add_text(object, "kind", leak_kind_key(leak));
    add_point(object, leak->point);
    const struct timeline *sampled = leak->line && !leak->point ? leak->line->timeline : NULL;
    json_object_object_add(object, "bytes_error",
                           sampled ? json_object_new_int64(llround(sampled->finding.error_bytes)) : NULL);
    if (sampled)
        json_add_integer(object, "estimated_bytes", fmin(sampled->stats.estimated_bytes, leak->bytes));
    json_object *resources = json_add_array(object, "resources");
    if (leak->resource)
        json_fill_resource(json_append_object(resources), leak->resource);
    for (enum resource_kind kind = 0; kind < RESOURCE_KINDS; kind++) {
        if (leak->resources[kind] && leak->resources[kind] != leak->resource)
            json_fill_resource(json_append_object(resources), leak->resources[kind]);
    }
}

static void add_points(json_object *list, const struct snapshot *snapshot, const GPtrArray *points)
{
    for (guint i = 0; i < points->len; i++) {
        const struct accumulation *point = points->pdata[i];
        json_object *object = json_append_object(list);
        json_add_text(object, "holder", leak_holder(&(struct leak){.point = point}));
        json_add_integer(object, "bytes", (double)point->gained_bytes);
        json_add_real(object, "bytes_per_second", point->bytes_per_second);
        json_add_owned_text(object, "detail", describe_point(snapshot, point));
        add_point(object, point);
    }
}

void json_add_answer(json_object *report, const struct snapshot *snapshot, const struct answer *answer)
{
    json_add_text(report, "conclusion", conclusion_keys[answer->conclusion]);
    add_real_or_null(report, "detection_floor_bytes_per_second", answer->floor_bytes_per_second);
    add_real_or_null(report, "object_detection_floor_bytes_per_second",
                     answer->object_floor_bytes_per_second);
    json_object *leaks = json_add_array(report, "leaks");
    for (guint i = 0; i < answer->leaks->len; i++)
        json_fill_leak(json_append_object(leaks), snapshot, leak_at(answer->leaks, i));
    add_points(json_add_array(report, "filling"), snapshot, answer->filling);
    add_points(json_add_array(report, "suspects"), snapshot, answer->suspects);
}
