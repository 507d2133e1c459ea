#include "profile/lines.h"

#include <string.h>

/*
 * A line while it is being added up. The line comes first, so that callers can use a pointer to this as the
 * line.
 */
struct line_sum {
    struct line line;
    const struct entry *largest;
    GHashTable *bytes_by_process;
};

static void line_sum_free(gpointer pointer)
{
    struct line_sum *sum = pointer;
    g_clear_pointer(&sum->bytes_by_process, g_hash_table_unref);
    g_free(sum);
}

static struct line_sum *find_or_add_line(GPtrArray *lines, GHashTable *by_key, struct line_key key)
{
    struct line_sum *sum = g_hash_table_lookup(by_key, &key);
    if (!sum) {
        sum = g_new(struct line_sum, 1);
        *sum = (struct line_sum){.line.key = key};
        g_hash_table_add(by_key, sum);
        g_ptr_array_add(lines, sum);
    }
    return sum;
}

/*
 * Returns the size by which the line's largest stack is chosen. Spikes and churn show only in the alloc view.
 */
static uint64_t weight_of(const struct line *line, const struct entry *entry)
{
    enum verdict verdict = line_verdict(line);
    return entry->bytes[verdict == VERDICT_SPIKE || verdict == VERDICT_NONE ? VIEW_ALLOC : VIEW_LIVE];
}

static void add_entry(struct line_sum *sum, const struct entry *entry)
{
    struct line *line = &sum->line;
    for (enum view view = 0; view < VIEWS; view++)
        line->bytes[view] += entry->bytes[view];
    line->live_objects += entry->extras[EXTRA_LIVE_OBJECTS];
    line->alloc_objects += entry->extras[EXTRA_ALLOC_OBJECTS];
    if (!sum->largest || weight_of(line, entry) > weight_of(line, sum->largest)) {
        sum->largest = entry;
        const struct stack *python = python_stack(entry->stack);
        line->library_frame = python && python->frame != line->key.frame ? python->frame : NULL;
        line->native_stack = python != entry->stack ? entry->stack : NULL;
    }
    if (!line->timeline || !entry->process)
        return;
    if (!sum->bytes_by_process)
        sum->bytes_by_process = g_hash_table_new(g_str_hash, g_str_equal);
    gsize bytes = GPOINTER_TO_SIZE(g_hash_table_lookup(sum->bytes_by_process, entry->process));
    g_hash_table_insert(sum->bytes_by_process, (gpointer)entry->process,
                        GSIZE_TO_POINTER(bytes + entry->bytes[VIEW_LIVE]));
}

static void count_processes(struct line_sum *sum, GHashTable *by_root)
{
    struct line *line = &sum->line;
    uint64_t even_share = line->bytes[VIEW_LIVE] / g_hash_table_size(sum->bytes_by_process);
    GHashTableIter iterator;
    g_hash_table_iter_init(&iterator, sum->bytes_by_process);
    for (gpointer label, bytes; g_hash_table_iter_next(&iterator, &label, &bytes);) {
        bool holds_some = GPOINTER_TO_SIZE(bytes) > even_share / 10;
        line->processes += holds_some;
        line->workers += holds_some && strstr(label, " worker, ");
        if (holds_some)
            line->only_process = line->processes == 1 ? g_hash_table_lookup(by_root, label) : NULL;
    }
}

GPtrArray *snapshot_lines(const struct snapshot *snapshot)
{
    GPtrArray *lines = g_ptr_array_new_with_free_func(line_sum_free);
    g_autoptr(GHashTable) by_key = g_hash_table_new(line_key_hash, line_key_equal);
    for (guint i = 0; i < snapshot->timelines->len; i++) {
        const struct timeline *timeline = snapshot_timeline(snapshot, i);
        find_or_add_line(lines, by_key, timeline->key)->line.timeline = timeline;
    }
    for (guint i = 0; i < snapshot->entries->len; i++) {
        const struct entry *entry = snapshot_entry(snapshot, i);
        add_entry(find_or_add_line(lines, by_key, (struct line_key){blamed_frame(entry->stack), entry->kind}),
                  entry);
    }
    g_autoptr(GHashTable) by_root = snapshot_processes_by_root(snapshot);
    for (guint i = 0; i < lines->len; i++) {
        struct line_sum *sum = lines->pdata[i];
        if (sum->bytes_by_process)
            count_processes(sum, by_root);
    }
    return lines;
}

static int larger_first(gconstpointer left, gconstpointer right, gpointer view)
{
    uint64_t a = (*(const struct line *const *)left)->bytes[*(enum view *)view];
    uint64_t b = (*(const struct line *const *)right)->bytes[*(enum view *)view];
    return (a < b) - (a > b);
}

GPtrArray *lines_ranked(const GPtrArray *lines, enum view view)
{
    GPtrArray *ranked = g_ptr_array_new();
    for (guint i = 0; i < lines->len; i++) {
        if (((const struct line *)lines->pdata[i])->bytes[view])
            g_ptr_array_add(ranked, lines->pdata[i]);
    }
    g_ptr_array_sort_with_data(ranked, larger_first, &view);
    return ranked;
}
