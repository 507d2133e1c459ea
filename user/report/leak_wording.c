#include "report/leak_wording.h"

#include <math.h>
#include <string.h>

#include "base/units.h"
#include "profile/forecast.h"
#include "profile/verdict.h"
#include "report/labels.h"
#include "report/resource_wording.h"
#include "report/wording.h"

#define SECONDS_PER_DAY 86400
/* The limit for Python objects is stated apart if it is this many times lower than the general one. */
#define NOTABLY_LOWER 2
/* A leak that pins this many times its own size does its harm by fragmentation. */
#define FRAGMENTING_FACTOR 4
#define NODE_KINDS_SHOWN 2

static char *describe_memory_left(const struct snapshot *snapshot)
{
    struct forecast forecast = snapshot->forecast;
    if (forecast.seconds_left)
        return g_strdup_printf(
            "At %s, it will reach the %s of %s in %s.", as_rate(forecast.bytes_per_second).text,
            snapshot->limit.cgroup_version ? "cgroup's limit" : "machine's limit",
            as_size((double)snapshot->limit.bytes).text, as_duration(forecast.seconds_left).text);
    if (limit_is_unreadable(snapshot->limit) && !snapshot->run.has_ended)
        return g_strdup_printf(
            "It is growing by %s. The time left is unknown, because its cgroup's limit cannot be read.",
            as_rate(forecast.bytes_per_second).text);
    return g_strdup_printf("It %s growing by %s.", snapshot->run.has_ended ? "was" : "is",
                           as_rate(forecast.bytes_per_second).text);
}

/* Returns NULL if nothing grows. */
static char *describe_time_left(const struct snapshot *snapshot)
{
    enum count_kind first = first_count_limit(snapshot);
    g_autofree char *memory = snapshot->forecast.bytes_per_second ? describe_memory_left(snapshot) : NULL;
    if (first == COUNT_KINDS)
        return g_steal_pointer(&memory);
    g_autofree char *count = describe_count_limit(snapshot, first);
    return g_strjoin(" ", count, memory, NULL);
}

static struct short_text as_daily_rate(double bytes_per_second)
{
    return short_text("%s/s (%s a day)", as_size(bytes_per_second).text,
                      as_size(bytes_per_second * SECONDS_PER_DAY).text);
}

static char *describe_all_clear(const struct snapshot *snapshot, const struct answer *answer)
{
    GString *text = g_string_new(NULL);
    g_string_printf(text, "No leak faster than %s in %s", as_daily_rate(answer->floor_bytes_per_second).text,
                    as_duration(snapshot->watched_seconds).text);
    double in_objects = answer->object_floor_bytes_per_second;
    if (in_objects && NOTABLY_LOWER * in_objects < answer->floor_bytes_per_second)
        g_string_append_printf(text, ", and none faster than %s/s in Python objects",
                               as_size(in_objects).text);
    g_string_append_c(text, '.');
    if (answer->filling->len)
        g_string_append(text, " A cache is still filling, and will stop.");
    if (!in_objects)
        g_string_append(text, " A leak beside a full cache can be missed without several scans.");
    return g_string_free(text, FALSE);
}

char *describe_outlook(const struct snapshot *snapshot, const struct answer *answer)
{
    g_autofree char *time_left = describe_time_left(snapshot);
    bool is_unexplained = answer->unexplained_bytes_per_second > 0;
    switch (answer->conclusion) {
    case CONCLUSION_LEAKS:
        if (time_left && is_unexplained)
            return g_strdup_printf("%s No cause was found for %s of that.", time_left,
                                   as_rate(answer->unexplained_bytes_per_second).text);
        if (time_left)
            return g_steal_pointer(&time_left);
        if (leak_at(answer->leaks, 0)->resource)
            return g_strdup(snapshot->run.has_ended ? "It was leaking."
                                                    : "It leaks, but no limit is in sight yet.");
        return g_strdup(snapshot->breakdown.age_seconds > snapshot->watched_seconds / 4
                            ? "It leaks; the last reading of total memory is too old to show that."
                            : "It leaks, but so far its resident memory is not growing steadily.");
    case CONCLUSION_TOO_SHORT:
        return g_strdup_printf("That is too short to tell whether it leaks; watch for %d s.",
                               WATCH_SECONDS_MIN);
    case CONCLUSION_NO_SAMPLES:
        return g_strdup("Nothing was sampled, so this run cannot tell whether it leaks while it works.");
    case CONCLUSION_UNEXPLAINED:
        return g_strconcat(time_left ? time_left : "", time_left ? " " : "",
                           "No cause was found for its growth; watch for longer.", NULL);
    case CONCLUSION_SUSPECTED:
        return time_left && (is_unexplained || first_count_limit(snapshot) < COUNT_KINDS)
                   ? g_strconcat(time_left, " Nothing is clearly the cause yet; watch for longer.", NULL)
                   : g_strdup("Nothing is clearly leaking yet; watch for longer to be sure.");
    case CONCLUSION_INCOMPLETE:
        return g_strdup("No leak was seen, but part of the job was not tracked.");
    default:
        return describe_all_clear(snapshot, answer);
    }
}

const char *leak_holder(const struct leak *leak)
{
    if (leak->point)
        return leak->point->hold == HOLD_REFERENCE ? leak->point->expression : NULL;
    for (enum resource_kind kind = 0; kind < RESOURCE_KINDS; kind++) {
        if (leak->resources[kind] && *leak->resources[kind]->holder)
            return leak->resources[kind]->holder;
    }
    return NULL;
}

char *name_point(const struct accumulation *point)
{
    if (point->hold == HOLD_REFERENCE)
        return g_strdup(point->expression);
    return g_strdup(point->hold == HOLD_CYCLE ? "garbage in reference cycles" : "objects that C code holds");
}

/* Returns a type's name without its module, and without what the scan has added to a tensor's. */
static struct short_text plain_type(const char *type)
{
    static const char *const words[][2] = {{"Tensor", "tensor"}, {"ndarray", "array"}, {"str", "string"}};
    g_autofree char *name = g_strndup(type, strcspn(type, " "));
    const char *last = strrchr(name, '.') ? strrchr(name, '.') + 1 : name;
    for (size_t i = 0; i < G_N_ELEMENTS(words); i++)
        last = g_str_equal(last, words[i][0]) ? words[i][1] : last;
    return short_text("%s", g_str_equal(last, "_lru_list_elem") ? "result" : last);
}

static void append_count(GString *text, int64_t count, const char *type)
{
    struct short_text name = plain_type(type);
    bool is_word = g_ascii_islower(*name.text) && !g_str_has_suffix(name.text, "s");
    g_string_append_printf(text, "%s %s%s%s", as_count((double)count).text, name.text,
                           is_word ? "" : " object", count == 1 ? "" : "s");
}

static void append_article(GString *text, const char *type)
{
    struct short_text name = plain_type(type);
    g_string_append_printf(text, "%s %s", strchr("aeioAEIO", *name.text) ? "an" : "a", name.text);
}

static void append_pace(GString *text, double per_second)
{
    g_string_append_printf(text, ", %s", as_pace(per_second).text);
}

static void append_graph(GString *text, const struct accumulation *point)
{
    g_string_append_printf(text, "%s %s nodes",
                           point->items ? "; their autograd graphs have" : " whose autograd graph has",
                           as_count((double)point->graph_nodes).text);
    if (!point->items && point->graph_nodes_per_second)
        append_pace(text, point->graph_nodes_per_second);
    for (int i = 0, shown = 0; i < COUNTED_TYPES_MAX && shown < NODE_KINDS_SHOWN; i++) {
        if (point->types[i].count && point->types[i].is_graph_node)
            g_string_append_printf(text, "%s%s", shown++ ? " and " : ", such as ", point->types[i].type);
    }
}

static void append_contents(GString *text, const struct accumulation *point)
{
    if (!point->items && point->graph_nodes) {
        append_article(text, *point->type ? point->type : "library");
    } else if (!point->items && !*point->type && point->estimated_bytes) {
        g_string_append_printf(text, "%s of native memory", as_size((double)point->bytes).text);
    } else if (point->items) {
        if (*point->type && g_strrstr(point->expression, "[*]"))
            g_string_append_printf(text, "%ss with ", plain_type(point->type).text);
        else if (*point->type)
            append_article(text, point->type), g_string_append(text, " of ");
        append_count(text, point->items, *point->item_type ? point->item_type : "item");
        append_pace(text, point->items_per_second);
    } else if (point->types[0].gained > 1) {
        append_count(text, point->types[0].count, point->types[0].type);
        append_pace(text, (double)point->types[0].gained * point->bytes_per_second /
                              fmax((double)point->gained_bytes, 1));
    } else {
        append_article(text, *point->type ? point->type : "namespace");
        g_string_append_printf(text, " of %s", as_size((double)point->bytes).text);
    }
    if (point->graph_nodes)
        append_graph(text, point);
    else if (point->is_rebound)
        g_string_append(text, ", replaced by a larger one each time");
    if (point->estimated_bytes > point->gained_bytes / 2)
        g_string_append(text, *point->type ? " (mostly native memory, estimated)" : " (estimated)");
}

/* Appends where the point will stop, if it has a bound, and its process, unless that is the target. */
static char *finish_description(GString *text, const struct snapshot *snapshot,
                                const struct accumulation *point)
{
    if (point->bound_items)
        g_string_append_printf(text, "%sstops at %s items, about %s", text->len ? "; " : "",
                               as_count((double)point->bound_items).text,
                               as_size((double)point->bound_bytes).text);
    if (point->processes > 1)
        g_string_append_printf(text, ", in %s × %s", as_count((double)point->processes).text, point->program);
    else if (point->rank >= 0)
        g_string_append_printf(text, ", in rank %lld%s", (long long)point->rank,
                               g_str_has_suffix(point->program, " worker") ? "'s worker" : "");
    else if (point->pid != snapshot->run.pid)
        g_string_append_printf(text, ", in %s (pid %lld)", point->program, (long long)point->pid);
    return g_string_free(text, FALSE);
}

char *describe_point(const struct snapshot *snapshot, const struct accumulation *point)
{
    GString *text = g_string_new(NULL);
    append_contents(text, point);
    return finish_description(text, snapshot, point);
}

char *describe_bound(const struct snapshot *snapshot, const struct accumulation *point)
{
    return finish_description(g_string_new(NULL), snapshot, point);
}

char *describe_resource_in_job(const struct snapshot *snapshot, const struct resource *resource)
{
    g_autofree char *text = describe_resource(resource);
    struct accumulation place = {.program = resource->program,
                                 .rank = resource->rank,
                                 .pid = *resource->program ? resource->pid : snapshot->run.pid};
    return finish_description(g_string_new(text), snapshot, &place);
}

char *describe_leak(const struct snapshot *snapshot, const struct leak *leak)
{
    if (leak_is_mainly_resource(leak))
        return describe_resource_in_job(snapshot, leak->resource);
    if (leak->point)
        return describe_point(snapshot, leak->point);
    g_autofree char *finding = describe_finding(leak->line);
    const char *holder = leak->line->timeline->held_by;
    if (!holder || !g_str_has_prefix(holder, LOST_FRAME))
        return g_steal_pointer(&finding);
    return g_strconcat(finding, *finding ? "; " : "", "no pointer to them was found", NULL);
}

char *describe_source_line(const struct source_line *line)
{
    GString *text = g_string_new(NULL);
    if (line->short_path && *line->short_path)
        g_string_printf(text, "%s:%lld in ", line->short_path, (long long)line->line);
    g_string_append(text, frame_label(&(struct frame){.name = line->function ? line->function : ""}));
    g_string_replace(text, ".<locals>", "", 0);
    return g_string_free(text, FALSE);
}

char *explain_missing_line(const struct leak *leak)
{
    static const char *const reasons[KEEPING_OUTCOMES] = {
        [KEEPING_NOTHING_TO_WATCH] = "no single container or variable in it could be watched",
        [KEEPING_NOT_WATCHED] = "it has not been watched yet; run for longer",
        [KEEPING_NO_STORE] = "nothing was seen to be added to it and to stay; run for longer",
        [KEEPING_REFUSED] = "no watchpoint could be set on it; -v says why",
        [KEEPING_NO_REGISTER] = "another tool, such as a debugger, is using the debug registers",
    };
    if (!leak->point || !leak_holder(leak) || leak_has_keeping_line(leak) ||
        leak_is_fixed_where_created(leak))
        return NULL;
    if (!leak->point->items && !leak->point->is_rebound && !leak->point->graph_nodes &&
        leak->point->estimated_bytes > leak->point->gained_bytes / 2)
        return g_strdup("native code adds to it, which cannot be watched");
    const struct keeping_line *kept = &leak->point->kept_at;
    if (kept->outcome != KEEPING_IN_LIBRARY)
        return g_strdup(reasons[kept->outcome]);
    g_autofree char *place = describe_source_line(&kept->at);
    return g_strdup_printf("a library adds to it, at %s", place);
}

static bool has_type(const struct accumulation *point, const char *name)
{
    return g_str_equal(plain_type(point->type).text, name);
}

static const char *advice_on_point(const struct accumulation *point)
{
    if (point->hold == HOLD_CYCLE)
        return "Call gc.collect() now and then, or break the cycles.";
    if (point->hold == HOLD_FOREIGN)
        return "No Python variable refers to these. An extension module keeps them, or has leaked them.";
    if (point->bound_items)
        return "Its bound is larger than the memory that is left. Lower the bound.";
    if (g_str_equal(point->expression, "atexit callbacks"))
        return "Call atexit.unregister() when you are done with each object.";
    if (g_str_has_suffix(point->expression, ".loggerDict"))
        return "Loggers are never freed. Use a fixed name, and put the id in the message.";
    if (g_str_equal(point->expression, "Out"))
        return "IPython keeps each cell's result. Run %reset -f out, or end the cell with a semicolon.";
    if (point->graph_nodes)
        return point->items ? "Each tensor keeps its autograd graph. Store tensor.detach() or tensor.item()."
                            : "Each update adds to its autograd graph. Update it with tensor.detach() or "
                              "tensor.item().";
    if (point->has_small_views)
        return "Each tensor is a small view that keeps all of its storage. Store tensor.clone().";
    if (g_str_has_prefix(point->expression, "[library "))
        return "No Python variable leads to this memory. The library keeps it for the calls that allocated "
               "it.";
    if (point->is_rebound)
        return "Write the old part out and start again now and then, or keep only its end.";
    if (point->kept_at.outcome == KEEPING_IN_LIBRARY &&
        (has_type(point, "deque") || has_type(point, "SimpleQueue")))
        return "Items arrive faster than they are taken. Limit how many can be waiting.";
    if (point->kept_at.outcome != KEEPING_FOUND || !point->items || point->kept_at.at.in_library)
        return NULL;
    if (g_str_has_prefix(point->item_type, "Tensor"))
        return has_type(point, "list")
                   ? "Keep only what you need from each tensor, or clear the list after each epoch."
                   : "Keep only what you need from each tensor, and remove those that you are done with.";
    if (g_str_has_prefix(point->item_type, "numpy.ndarray"))
        return "Keep only what you need from each array. A slice keeps all of its array; .copy() it.";
    return "Remove the items that you are done with, or give it a maximum size.";
}

char *advice_on_leak(const struct leak *leak)
{
    if (leak_is_mainly_resource(leak))
        return g_strdup(advice_on_resource(leak->resource));
    if (!leak->point)
        return g_strdup(remedy_for(leak->line));
    const struct accumulation *point = leak->point;
    bool has_plain_tensors = g_str_has_prefix(point->item_type, "Tensor") && !point->graph_nodes;
    if (has_plain_tensors &&
        (leak->resources[RESOURCE_TMPFS] || (leak->line && leak->line->key.kind == KIND_SHARED_MEMORY)))
        return g_strdup(
            "These tensors keep shared memory. To keep part of a DataLoader batch, keep a .clone().");
    if (has_plain_tensors && leak->pinned_bytes > FRAGMENTING_FACTOR * leak->bytes)
        return g_strdup(
            "These small tensors fragment the heap. Store tensor.tolist(), or fill one large tensor.");
    return g_strdup(advice_on_point(point));
}

char *describe_scan_shortfall(const struct snapshot *snapshot)
{
    if (!snapshot->holders)
        return NULL;
    const struct scan_stats *stats = &snapshot->holders->stats;
    const int64_t *gaps = stats->gaps;
    const char *reason = gaps[GAP_SCAN_MEMORY]   ? "the profiler was short of memory"
                         : gaps[GAP_NEAR_LIMIT]  ? "the job was about to run out of memory"
                         : gaps[GAP_INTERRUPTED] ? "the run ended first; watch for longer"
                                                 : NULL;
    int64_t left_out = gaps[GAP_NO_TIME] + gaps[GAP_PROCESSES];
    if (reason)
        return g_strdup_printf("The scan for holders stopped after %s objects and %s, because %s.",
                               as_count((double)stats->objects).text, as_size((double)stats->bytes).text,
                               reason);
    if (left_out)
        return g_strdup_printf("The last whole scan covered %s of %s processes%s.",
                               as_count((double)stats->processes).text,
                               as_count((double)(stats->processes + left_out)).text,
                               gaps[GAP_NO_TIME] ? "; the scans take turns" : "");
    return NULL;
}
