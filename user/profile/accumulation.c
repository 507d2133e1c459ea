#include "profile/accumulation.h"

#include "profile/trend.h"

/* A field without a merge rule comes from the part that has gained the most. */
const struct schema_field accumulation_schema[] = {
    FIELD(accumulation, program, "program", NULL),
    FIELD(accumulation, expression, "expression", NULL),
    FIELD(accumulation, holder, "holder", NULL),
    FIELD(accumulation, processes, "processes", NULL, MERGE_SUM),
    FIELD(accumulation, pid, "pid", NULL),
    FIELD(accumulation, rank, "rank", NULL, .default_value = -1),
    FIELD(accumulation, type, "type", NULL),
    FIELD(accumulation, item_type, "item_type", NULL),
    FIELD(accumulation, bytes, "bytes", NULL, MERGE_SUM),
    FIELD(accumulation, gained_bytes, "gained_bytes", NULL, MERGE_SUM),
    FIELD(accumulation, bytes_per_second, "bytes_per_second", NULL, MERGE_SUM),
    FIELD(accumulation, items, "items", NULL, MERGE_SUM),
    FIELD(accumulation, items_per_second, "items_per_second", NULL, MERGE_SUM),
    FIELD(accumulation, bound_items, "bound_items", NULL, MERGE_SUM),
    FIELD(accumulation, bound_bytes, "bound_bytes", NULL, MERGE_SUM),
    FIELD(accumulation, is_rebound, "is_rebound", NULL, MERGE_ANY),
    FIELD(accumulation, is_local, "is_local", NULL, MERGE_ANY),
    FIELD(accumulation, has_small_views, "has_small_views", NULL, MERGE_ANY),
    FIELD(accumulation, graph_nodes, "autograd_nodes", NULL, MERGE_SUM),
    FIELD(accumulation, graph_nodes_per_second, "autograd_nodes_per_second", NULL, MERGE_SUM),
    FIELD(accumulation, estimated_bytes, "estimated_bytes", NULL, MERGE_SUM),
    FIELD(accumulation, kept_at.share, "kept_at_share", NULL),
    {0},
};

const struct schema_field source_line_schema[] = {
    FIELD(source_line, function, "function", SAME_KEY, .json_flags = JSON_NULL_IF_UNSET),
    FIELD(source_line, short_path, "file", SAME_KEY, .json_flags = JSON_NULL_IF_UNSET),
    FIELD(source_line, path, "path", SAME_KEY, .json_flags = JSON_NULL_IF_UNSET),
    FIELD(source_line, line, "line", SAME_KEY, .json_flags = JSON_NULL_IF_UNSET),
    FIELD(source_line, source, "source", SAME_KEY, .json_flags = JSON_NULL_IF_UNSET),
    FIELD(source_line, in_library, "in_library", SAME_KEY),
    {0},
};

const struct schema_field allocating_line_schema[] = {
    FIELD(allocating_line, bytes, "bytes", SAME_KEY),
    FIELD(allocating_line, is_approximate, "is_approximate", SAME_KEY),
    {0},
};

const struct schema_field type_count_schema[] = {
    FIELD(type_count, type, "type", SAME_KEY),
    FIELD(type_count, count, "count", SAME_KEY),
    FIELD(type_count, gained, "gained", SAME_KEY),
    FIELD(type_count, is_graph_node, "is_autograd_node", SAME_KEY),
    {0},
};

static void accumulation_clear(gpointer accumulation)
{
    g_clear_pointer(&((struct accumulation *)accumulation)->series, g_array_unref);
}

GArray *accumulations_new(void)
{
    GArray *list = g_array_new(FALSE, FALSE, sizeof(struct accumulation));
    g_array_set_clear_func(list, accumulation_clear);
    return list;
}

void allocating_lines_add(struct allocating_line *lines, struct allocating_line more)
{
    int at = 0;
    while (at < ALLOCATING_LINES_MAX - 1 && lines[at].bytes && !source_line_equal(&lines[at].at, &more.at))
        at++;
    if (lines[at].bytes && source_line_equal(&lines[at].at, &more.at))
        lines[at].bytes += more.bytes;
    else if (more.bytes > lines[at].bytes)
        lines[at] = more;
    for (; at && lines[at].bytes > lines[at - 1].bytes; at--) {
        struct allocating_line larger = lines[at];
        lines[at] = lines[at - 1];
        lines[at - 1] = larger;
    }
}

static void keep_texts(struct accumulation *accumulation, GStringChunk *texts)
{
    schema_keep_texts(accumulation_schema, accumulation, texts);
    accumulation->kept_at.at = source_line_copy(accumulation->kept_at.at, texts);
    for (int i = 0; i < ALLOCATING_LINES_MAX; i++)
        accumulation->lines[i].at = source_line_copy(accumulation->lines[i].at, texts);
    for (int i = 0; i < COUNTED_TYPES_MAX; i++)
        schema_keep_texts(type_count_schema, &accumulation->types[i], texts);
}

/* Adds `part` to `whole`, which has gained at least as much. */
static void merge(struct accumulation *whole, const struct accumulation *part, GStringChunk *texts)
{
    schema_merge(accumulation_schema, whole, part, false, texts);
    series_add(whole->series, part->series, 0);
    whole->kept_at = part->kept_at.outcome > whole->kept_at.outcome ? part->kept_at : whole->kept_at;
    for (int i = 0; i < ALLOCATING_LINES_MAX; i++)
        allocating_lines_add(whole->lines, part->lines[i]);
    for (int i = 0; i < COUNTED_TYPES_MAX * COUNTED_TYPES_MAX; i++) {
        struct type_count *sum = &whole->types[i / COUNTED_TYPES_MAX];
        const struct type_count *more = &part->types[i % COUNTED_TYPES_MAX];
        if (sum->count && more->count && g_str_equal(sum->type, more->type)) {
            sum->count += more->count;
            sum->gained += more->gained;
        }
    }
}

void accumulations_add(GArray *list, const struct accumulation *more, int64_t shift_ms, GStringChunk *texts)
{
    struct accumulation copy = *more;
    keep_texts(&copy, texts);
    copy.series = series_shifted(more->series, shift_ms);
    for (guint i = 0; i < list->len; i++) {
        struct accumulation *known = accumulation_at(list, i);
        if (known->verdict != copy.verdict || known->hold != copy.hold ||
            !g_str_equal(known->expression, copy.expression) || !g_str_equal(known->program, copy.program))
            continue;
        bool is_larger = (double)copy.gained_bytes * (double)known->processes >
                         (double)known->gained_bytes * (double)copy.processes;
        struct accumulation smaller = is_larger ? *known : copy;
        *known = is_larger ? copy : *known;
        merge(known, &smaller, texts);
        accumulation_clear(&smaller);
        return;
    }
    g_array_append_val(list, copy);
}

static int most_severe_first(gconstpointer left, gconstpointer right)
{
    const struct accumulation *a = left, *b = right;
    if (a->verdict != b->verdict)
        return a->verdict < b->verdict ? -1 : 1;
    return (a->bytes_per_second < b->bytes_per_second) - (a->bytes_per_second > b->bytes_per_second);
}

void accumulations_rank(GArray *list)
{
    g_array_sort(list, most_severe_first);
    g_array_set_size(list, MIN(list->len, ACCUMULATIONS_MAX));
}

/* Returns a new series of the points from `from_ms` on, that starts with the size at that time. */
static GArray *measurements_since(const GArray *series, int64_t from_ms)
{
    guint next = 0;
    while (next + 1 < series->len && series_point(series, next)->end_ms <= from_ms)
        next++;
    const struct point *after = series_point(series, next), *before = after - (next > 0);
    double share = (double)(from_ms - before->end_ms) / (double)MAX(after->end_ms - before->end_ms, 1);
    GArray *since =
        series_new(0, before->mean + (int64_t)(CLAMP(share, 0, 1) * (double)(after->mean - before->mean)));
    for (guint i = next; i < series->len; i++) {
        struct point point = *series_point(series, i);
        point.end_ms -= from_ms;
        if (point.end_ms > 0)
            series_append(since, point);
    }
    return since;
}

void accumulations_rebase(GArray *list, int64_t from_ms)
{
    for (guint i = list->len; i-- > 0;) {
        struct accumulation *point = accumulation_at(list, i);
        g_autoptr(GArray) whole = point->series;
        point->series = measurements_since(whole, from_ms);
        point->gained_bytes = series_last(point->series)->mean - series_point(point->series, 0)->mean;
        double rate =
            1000.0 * (double)point->gained_bytes / (double)MAX(series_last(point->series)->end_ms, 1);
        /* What grew steadily over the whole run needs no new proof in a part that has few measurements. */
        if (point->series->len >= TREND_POINTS_MIN &&
            series_last(point->series)->end_ms >= TREND_SECONDS_MIN * 1000)
            point->verdict = trend_per_second(point->series) ? VERDICT_GROWING : VERDICT_INCONCLUSIVE;
        if (point->gained_bytes <= 0) {
            g_array_remove_index(list, i);
            continue;
        }
        point->items_per_second *= point->bytes_per_second ? rate / point->bytes_per_second : 0;
        point->graph_nodes_per_second *= point->bytes_per_second ? rate / point->bytes_per_second : 0;
        point->bytes_per_second = rate;
    }
    accumulations_rank(list);
}
