#include "leaks/resource_leaks.h"

#include <math.h>
#include <string.h>

/* Beside its stack, a thread touches the first page of CPython's stack of frames, and of a new heap. */
#define THREAD_OTHER_PAGES_BYTES (8 << 10)

static bool is_growing(const struct resource *resource)
{
    return resource->verdict == VERDICT_GROWING;
}

static double rate_in_mappings(const struct resource *resource)
{
    return (1 - resource->outside_share) * resource->bytes_per_second;
}

static bool is_mapped_file(const struct resource *resource)
{
    return resource->kind == RESOURCE_TMPFS && resource->outside_share < 0.5;
}

/* The standard library lists the threads and children that are running, as in threading._active, and those
 * that wait. */
static bool is_standard_librarys(const struct accumulation *point)
{
    return g_regex_match_simple("^(threading|subprocess|multiprocessing|concurrent\\.futures)\\.",
                                point->expression, 0, 0) ||
           g_str_has_suffix(point->expression, "._waiters");
}

static bool has_task_objects(const struct accumulation *point)
{
    bool has_any = false;
    for (int i = 0; i < COUNTED_TYPES_MAX && point->types[i].count; i++)
        has_any |= g_regex_match_simple("(Thread|Timer|Popen|Process)$", point->types[i].type, 0, 0);
    return has_any || g_regex_match_simple("(Thread|Timer|Popen|Process)$", point->item_type, 0, 0);
}

static bool follows_tasks(const struct accumulation *point, const struct resource *tasks)
{
    if (!is_growing(tasks) || !resource_is_task(tasks->kind) || !g_str_equal(point->program, tasks->program))
        return false;
    if (is_standard_librarys(point))
        return true;
    /* A shell between the job and a program doubles the count of processes. */
    double ratio = point->items_per_second / tasks->count_per_second;
    if (point->items)
        return has_task_objects(point) && ratio < CLOSE_RATE_FACTOR && ratio > 1 / (2 * CLOSE_RATE_FACTOR);
    /* Each thread's variables have paths of their own, so a new thread looks like one step of growth. */
    return tasks->kind == RESOURCE_THREADS && point->is_local && point->verdict != VERDICT_GROWING;
}

/* Returns the first resource that the point follows, or NULL. */
static const struct resource *tasks_of(const struct snapshot *snapshot, const struct accumulation *point)
{
    for (guint i = 0; i < snapshot->resources->len; i++) {
        if (follows_tasks(point, resource_at(snapshot->resources, i)))
            return resource_at(snapshot->resources, i);
    }
    return NULL;
}

bool point_is_part_of_tasks(const struct snapshot *snapshot, const struct accumulation *point)
{
    return tasks_of(snapshot, point) != NULL;
}

/* Returns whether most of the line's bytes are in these processes. */
static bool is_in_processes(const struct snapshot *snapshot, const struct line *line,
                            const struct resource *children)
{
    g_autoptr(GHashTable) roots = g_hash_table_new(g_str_hash, g_str_equal);
    for (guint i = 0; i < snapshot->processes->len; i++) {
        if (snapshot_process(snapshot, i)->resource_id == children->id)
            g_hash_table_add(roots, (gpointer)snapshot_process(snapshot, i)->root);
    }
    uint64_t bytes = 0;
    for (guint i = 0; i < snapshot->entries->len; i++) {
        const struct entry *entry = snapshot_entry(snapshot, i);
        if (entry->kind == line->key.kind && entry->process &&
            blamed_frame(entry->stack) == line->key.frame && g_hash_table_contains(roots, entry->process))
            bytes += entry->bytes[VIEW_LIVE];
    }
    return bytes > line->bytes[VIEW_LIVE] / 2;
}

bool line_is_part_of_tasks(const struct snapshot *snapshot, const struct line *line)
{
    double stacks_rate = 0;
    for (guint i = 0; i < snapshot->resources->len && is_growing(resource_at(snapshot->resources, i)); i++) {
        const struct resource *tasks = resource_at(snapshot->resources, i);
        if (tasks->kind == RESOURCE_PROCESSES && is_in_processes(snapshot, line, tasks))
            return true;
        if (tasks->kind == RESOURCE_THREADS)
            stacks_rate += rate_in_mappings(tasks) + tasks->count_per_second * THREAD_OTHER_PAGES_BYTES;
    }
    return line->key.kind == KIND_OTHER_PAGES && line_verdict(line) <= VERDICT_INCONCLUSIVE &&
           line->timeline->finding.bytes < SAME_RATE_FACTOR * stacks_rate * snapshot->watched_seconds;
}

/* threading starts each of its threads in Thread._bootstrap(). */
static bool is_in_started_thread(const struct stack *stack)
{
    for (; stack; stack = stack->caller) {
        if (g_str_has_suffix(stack->frame->name, "_bootstrap") && stack->frame->path &&
            g_str_has_suffix(stack->frame->path, "/threading.py"))
            return true;
    }
    return false;
}

bool line_has_block_for_each_thread(const struct snapshot *snapshot, const struct line *line,
                                    const struct resource *threads)
{
    const struct timeline *timeline = line->timeline;
    double blocks_per_second = timeline->finding.bytes_per_second / fmax(timeline->stats.block_bytes, 1);
    if (!threads || !is_within_factor(blocks_per_second / threads->count_per_second, CLOSE_RATE_FACTOR))
        return false;
    uint64_t bytes = 0;
    for (guint i = 0; i < snapshot->entries->len; i++) {
        const struct entry *entry = snapshot_entry(snapshot, i);
        if (entry->kind == line->key.kind && blamed_frame(entry->stack) == line->key.frame &&
            is_in_started_thread(entry->stack))
            bytes += entry->bytes[VIEW_LIVE];
    }
    return bytes > line->bytes[VIEW_LIVE] / 2;
}

static bool is_holder_of(const struct accumulation *point, const struct resource *resource)
{
    return point && g_str_equal(point->expression, resource->holder) &&
           g_str_equal(point->program, resource->program);
}

static bool have_same_cause(const struct resource *a, const struct resource *b)
{
    return a && (source_line_equal(&a->created_at, &b->created_at) ||
                 (*a->holder && g_str_equal(a->holder, b->holder) && g_str_equal(a->program, b->program)));
}

static struct leak *leak_of_resource(const GArray *leaks, const struct resource *resource)
{
    for (guint i = 0; i < leaks->len; i++) {
        struct leak *leak = leak_at(leaks, i);
        if (is_holder_of(leak->point, resource) || have_same_cause(leak->resource, resource))
            return leak;
    }
    return NULL;
}

/* `counted_share` is the part of its bytes that the leak has already. */
static void join_resource(struct leak *leak, const struct resource *resource, double counted_share)
{
    leak->resource = leak->resource ? leak->resource : resource;
    leak->resources[resource->kind] =
        leak->resources[resource->kind] ? leak->resources[resource->kind] : resource;
    leak->bytes += resource->bytes_per_second ? (1 - counted_share) * (double)resource->gained_bytes : 0;
    leak->bytes_per_second += (1 - counted_share) * resource->bytes_per_second;
}

/* The objects that stand for a resource are too small to be a leak themselves, but they name its holder. */
static void join_points(const struct snapshot *snapshot, struct leak *leak, const struct resource *resource)
{
    for (guint i = 0; i < snapshot->accumulations->len; i++) {
        const struct accumulation *point = accumulation_at(snapshot->accumulations, i);
        const struct resource *tasks = tasks_of(snapshot, point);
        if (point == leak->point ||
            (tasks ? tasks != resource : leak->point || !is_holder_of(point, resource)))
            continue;
        if (tasks && point->is_local && !point->items)
            continue;
        leak_add_point(leak, point);
        if (!leak->point && !is_standard_librarys(point) && point->hold == HOLD_REFERENCE)
            leak->point = point;
    }
}

static bool has_growing_point(const struct snapshot *snapshot, const struct holder *holder)
{
    for (guint i = 0; i < snapshot->accumulations->len; i++) {
        const struct accumulation *point = accumulation_at(snapshot->accumulations, i);
        if (point->verdict == VERDICT_GROWING && g_str_equal(point->holder, holder->name))
            return true;
    }
    return false;
}

/* Adds the local variables that grow in all threads together, but in none alone. Their names are "f().name".
 */
static void join_local_variables(const struct snapshot *snapshot, struct leak *leak,
                                 const struct resource *threads)
{
    const struct holders *holders = snapshot->holders;
    for (guint i = 0; holders && i < holders->all->len; i++) {
        const struct holder *holder = holders->all->pdata[i];
        if (holder->verdict > VERDICT_INCONCLUSIVE || !strstr(holder->name, "().") ||
            !g_str_equal(holder->program, threads->program) || has_growing_point(snapshot, holder))
            continue;
        double rate = (double)holder->gained_bytes / fmax(holders->stats.compared_seconds, 1);
        leak->bytes_per_second += rate;
        leak->bytes += rate * (double)threads->gained_count / fmax(threads->count_per_second, 1e-9);
    }
}

static bool is_in_filling_cache(const struct snapshot *snapshot, const struct resource *resource)
{
    for (guint i = 0; i < snapshot->accumulations->len; i++) {
        const struct accumulation *point = accumulation_at(snapshot->accumulations, i);
        if (is_mapped_file(resource) && stops_in_time(snapshot, point) &&
            is_within_factor(point->bytes_per_second / resource->bytes_per_second, SAME_RATE_FACTOR))
            return true;
    }
    return false;
}

void add_resource_leaks(const struct snapshot *snapshot, GArray *leaks)
{
    bool has_threads = false;
    for (guint i = 0; i < snapshot->resources->len; i++) {
        const struct resource *resource = resource_at(snapshot->resources, i);
        if (!is_growing(resource) || is_mapped_file(resource))
            continue;
        struct leak *leak = leak_of_resource(leaks, resource);
        leak = leak ? leak : leaks_append(leaks);
        join_resource(leak, resource, 0);
        join_points(snapshot, leak, resource);
        if (resource->kind == RESOURCE_THREADS && !has_threads)
            join_local_variables(snapshot, leak, resource);
        has_threads |= resource->kind == RESOURCE_THREADS;
    }
}

/* A scan counts the mappings of tensors and mmap objects, and sampling counts those that are touched. */
static struct leak *leak_with_pages(const GArray *leaks, const struct resource *files)
{
    struct leak *best = NULL;
    double highest = 0;
    for (guint i = 0; i < leaks->len; i++) {
        struct leak *leak = leak_at(leaks, i);
        double rate = rate_in_mappings(files);
        double likeness = fmin(leak->bytes_per_second, rate) / fmax(leak->bytes_per_second, rate);
        bool has_pages = leak->line ? leak->line->key.kind == KIND_SHARED_MEMORY : false;
        bool can_have_pages = leak->point && !leak->resource && likeness > 1.0 / SAME_RATE_FACTOR &&
                              leak->point->lines[0].bytes < leak->point->gained_bytes / 2;
        if ((has_pages || can_have_pages) && likeness > highest)
            best = leak, highest = likeness;
    }
    return best;
}

void add_mapped_file_leaks(const struct snapshot *snapshot, GArray *leaks)
{
    for (guint i = 0; i < snapshot->resources->len; i++) {
        const struct resource *files = resource_at(snapshot->resources, i);
        if (!is_growing(files) || !is_mapped_file(files))
            continue;
        struct leak *leak = leak_with_pages(leaks, files);
        double counted_rate = leak ? fmin(leak->bytes_per_second, rate_in_mappings(files)) : 0;
        if (!leak && is_in_filling_cache(snapshot, files))
            continue;
        leak = leak ? leak : leak_of_resource(leaks, files);
        leak = leak ? leak : leaks_append(leaks);
        join_resource(leak, files, counted_rate / fmax(files->bytes_per_second, 1));
        join_points(snapshot, leak, files);
    }
}
