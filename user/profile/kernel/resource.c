#include "profile/kernel/resource.h"

#include "profile/trend.h"

/* A steady rise is a leak from this many more things, or from a few if they have gained this many bytes. */
#define LEAKED_COUNT_MIN 16
#define SUSPECTED_COUNT_MIN 4
#define LEAKED_BYTES_MIN (1 << 20)

/* A field without a merge rule comes from the first part. */
const struct schema_field resource_schema[] = {
    FIELD(resource, id, "id", NULL),
    FIELD(resource, name, "name", SAME_KEY, .json_flags = JSON_NULL_IF_UNSET),
    FIELD(resource, holder, "holder", SAME_KEY, .json_flags = JSON_NULL_IF_UNSET),
    FIELD(resource, program, "program", SAME_KEY, .json_flags = JSON_NULL_IF_UNSET),
    FIELD(resource, pid, "pid", SAME_KEY),
    FIELD(resource, rank, "rank", SAME_KEY, .json_flags = JSON_NULL_IF_UNSET, .default_value = -1),
    FIELD(resource, count, "count", SAME_KEY, MERGE_SUM),
    FIELD(resource, gained_count, "gained_count", SAME_KEY, MERGE_SUM),
    FIELD(resource, count_per_second, "count_per_second", SAME_KEY, MERGE_SUM),
    FIELD(resource, bytes, "total_bytes", SAME_KEY, MERGE_SUM),
    FIELD(resource, gained_bytes, "bytes", SAME_KEY, MERGE_SUM),
    FIELD(resource, bytes_per_second, "bytes_per_second", SAME_KEY, MERGE_SUM),
    FIELD(resource, outside_share, "outside_share", SAME_KEY),
    FIELD(resource, ended_count, "ended_count", SAME_KEY, MERGE_SUM),
    FIELD(resource, is_open, "is_open", NULL, MERGE_ANY),
    {0},
};

static void resource_clear(gpointer pointer)
{
    struct resource *resource = pointer;
    g_clear_pointer(&resource->counts, g_array_unref);
    g_clear_pointer(&resource->sizes, g_array_unref);
    g_clear_pointer(&resource->descriptors, g_array_unref);
}

GArray *resources_new(void)
{
    GArray *list = g_array_new(FALSE, FALSE, sizeof(struct resource));
    g_array_set_clear_func(list, resource_clear);
    return list;
}

static enum verdict verdict_of(const struct resource *resource)
{
    bool is_task = resource_is_task(resource->kind);
    bool has_several = resource->count_per_second && resource->gained_count >= SUSPECTED_COUNT_MIN;
    bool is_large = resource->bytes_per_second && resource->gained_bytes >= LEAKED_BYTES_MIN &&
                    is_leak_sized(resource->bytes_per_second, (double)resource->gained_bytes);
    /* A closed tmpfs file takes only its bytes. OpenMP leaves a small one behind for each worker. */
    bool has_limited_count = resource->kind != RESOURCE_TMPFS || resource->is_open;
    if ((has_several && has_limited_count && resource->gained_count >= LEAKED_COUNT_MIN) ||
        (is_large && (has_several || !is_task)))
        return VERDICT_GROWING;
    bool has_jumped =
        !is_task && resource->gained_bytes >= LEAK_BYTES_MIN && trend_is_at_new_height(resource->sizes);
    return has_several || has_jumped ? VERDICT_INCONCLUSIVE : VERDICT_NONE;
}

void resource_judge(struct resource *resource)
{
    resource->count = series_last(resource->counts)->mean;
    resource->gained_count = series_gain(resource->counts);
    resource->count_per_second = trend_per_second(resource->counts);
    resource->bytes = series_last(resource->sizes)->mean;
    resource->gained_bytes = series_gain(resource->sizes);
    resource->bytes_per_second = trend_per_second(resource->sizes);
    resource->verdict = verdict_of(resource);
}

void resources_add(GArray *list, const struct resource *more, int64_t shift_ms, GStringChunk *texts)
{
    for (guint i = 0; i < list->len; i++) {
        struct resource *known = resource_at(list, i);
        if (known->id != more->id || known->kind != more->kind || known->verdict != more->verdict)
            continue;
        schema_merge(resource_schema, known, more, false, texts);
        series_add(known->counts, more->counts, shift_ms);
        series_add(known->sizes, more->sizes, shift_ms);
        return;
    }
    struct resource copy = *more;
    schema_keep_texts(resource_schema, &copy, texts);
    copy.created_at = source_line_copy(more->created_at, texts);
    copy.counts = series_shifted(more->counts, shift_ms);
    copy.sizes = series_shifted(more->sizes, shift_ms);
    copy.descriptors = more->descriptors ? g_array_copy(more->descriptors) : NULL;
    g_array_append_val(list, copy);
}

static int most_severe_first(gconstpointer left, gconstpointer right)
{
    const struct resource *a = left, *b = right;
    if (a->verdict != b->verdict)
        return a->verdict < b->verdict ? -1 : 1;
    double first = a->bytes_per_second + a->count_per_second,
           second = b->bytes_per_second + b->count_per_second;
    return (first < second) - (first > second);
}

void resources_rank(GArray *list)
{
    g_array_sort(list, most_severe_first);
    guint count = 0;
    while (count < MIN(list->len, RESOURCES_MAX) && resource_at(list, count)->verdict != VERDICT_NONE)
        count++;
    g_array_set_size(list, count);
}

void resources_rebase(GArray *list, int64_t from_ms)
{
    for (guint i = 0; i < list->len; i++) {
        struct resource *resource = resource_at(list, i);
        g_autoptr(GArray) counts = resource->counts, sizes = resource->sizes;
        resource->counts = series_since(counts, from_ms);
        resource->sizes = series_since(sizes, from_ms);
        resource_judge(resource);
    }
    resources_rank(list);
}
