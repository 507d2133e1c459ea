#include "profile/holders.h"

#include "hash.h"

/* This many of the LISTED_HOLDERS_MAX are reserved for holders that have an autograd graph, which may be
 * large on a GPU. */
#define GRAPH_HOLDERS_MAX 64
/*
 * A holder is named for a line if it has this share of the line's bytes. The share is low because a pool
 * holds the objects of many lines, and because blocks are freed while the scan looks for them.
 */
#define HELD_SHARE_MIN 0.25

/* holders_add() has its own rules for the texts. With --base, the gains are computed again. */
const struct schema_field holder_schema[] = {
    FIELD(holder, program, "program", SAME_KEY),
    FIELD(holder, name, "name", SAME_KEY),
    FIELD(holder, id, "id", NULL),
    FIELD(holder, contents, "contents", NULL),
    FIELD(holder, other, "also_held_by", SAME_KEY, .json_flags = JSON_NULL_IF_UNSET),
    FIELD(holder, bytes, "bytes", SAME_KEY, MERGE_SUM),
    FIELD(holder, objects, "objects", SAME_KEY, MERGE_SUM),
    FIELD(holder, processes, "processes", SAME_KEY, MERGE_SUM),
    FIELD(holder, shared_bytes, "shared_bytes", SAME_KEY, MERGE_SUM),
    FIELD(holder, guessed_bytes, "guessed_bytes", SAME_KEY, MERGE_SUM),
    FIELD(holder, inherited_objects, "inherited_objects", SAME_KEY, MERGE_SUM),
    FIELD(holder, graph_tensors, "autograd_tensors", SAME_KEY, MERGE_SUM),
    FIELD(holder, graph_nodes, "autograd_nodes", SAME_KEY, MERGE_SUM),
    FIELD(holder, graph_bytes, "autograd_bytes", SAME_KEY, MERGE_SUM),
    FIELD(holder, graph_kinds, "autograd_kinds", SAME_KEY, .json_flags = JSON_NULL_IF_UNSET),
    FIELD(holder, estimated_bytes, "estimated_bytes", SAME_KEY, MERGE_SUM),
    FIELD(holder, unviewed_bytes, "unviewed_bytes", SAME_KEY, MERGE_SUM),
    FIELD(holder, has_shared_storage, "has_shared_storage", SAME_KEY, MERGE_ANY),
    FIELD(holder, gained_bytes, "gained_bytes", SAME_KEY, MERGE_SUM),
    FIELD(holder, bytes_per_second, "bytes_per_second", SAME_KEY, MERGE_SUM),
    {0},
};

/* The gaps are written by gap_keys. With --base, holders_rebase() sets scans and compared_seconds. */
const struct schema_field scan_schema[] = {
    FIELD(scan_stats, time_us, "time_us", NULL, MERGE_MAX),
    FIELD(scan_stats, seconds, "seconds", SAME_KEY, MERGE_MAX),
    FIELD(scan_stats, scans, "scans", SAME_KEY, MERGE_MAX),
    FIELD(scan_stats, compared_seconds, "compared_seconds", SAME_KEY, MERGE_MAX),
    FIELD(scan_stats, processes, "processes", SAME_KEY, MERGE_SUM),
    FIELD(scan_stats, running_processes, "running_processes", NULL, MERGE_SUM),
    FIELD(scan_stats, objects, "objects", SAME_KEY, MERGE_SUM),
    FIELD(scan_stats, bytes, "bytes", SAME_KEY, MERGE_SUM),
    FIELD(scan_stats, resident_bytes, "resident_bytes", SAME_KEY, MERGE_SUM),
    FIELD(scan_stats, file_bytes, "mapped_file_bytes", SAME_KEY, MERGE_SUM),
    FIELD(scan_stats, explained_bytes, "explained_bytes", SAME_KEY, MERGE_SUM),
    FIELD(scan_stats, inline_bytes, "inline_attribute_bytes", SAME_KEY, MERGE_SUM),
    FIELD(scan_stats, inherited_bytes, "inherited_bytes", SAME_KEY, MERGE_SUM),
    FIELD(scan_stats, native_blocks, "native_blocks", SAME_KEY, MERGE_SUM),
    FIELD(scan_stats, accounted_processes, "accounted_processes", NULL, MERGE_SUM),
    FIELD(scan_stats, lost_bytes, "lost_bytes", NULL, MERGE_SUM),
    FIELD(scan_stats, held_file_bytes, "held_file_bytes", NULL, MERGE_SUM),
    FIELD(scan_stats, held_shared_bytes, "held_shared_bytes", NULL, MERGE_SUM),
    FIELD(scan_stats, overhead_bytes, "overhead_bytes", NULL, MERGE_SUM),
    FIELD(scan_stats, free_heap_bytes, "free_heap_bytes", NULL, MERGE_SUM),
    FIELD(scan_stats, stack_bytes, "stack_bytes", NULL, MERGE_SUM),
    FIELD(scan_stats, library_data_bytes, "library_data_bytes", NULL, MERGE_SUM),
    FIELD(scan_stats, shared_memory_bytes, "shared_memory_bytes", NULL, MERGE_SUM),
    {0},
};

static guint holder_hash(gconstpointer key)
{
    const struct holder *holder = key;
    return hash_mix(g_str_hash(holder->name), g_str_hash(holder->program));
}

static gboolean holder_equal(gconstpointer left, gconstpointer right)
{
    const struct holder *a = left, *b = right;
    return a->hold == b->hold && g_str_equal(a->name, b->name) && g_str_equal(a->program, b->program);
}

static guint path_hash(gconstpointer key)
{
    const struct reference_path *path = key;
    return hash_mix(g_str_hash(path->text), g_str_hash(path->process));
}

static gboolean path_equal(gconstpointer left, gconstpointer right)
{
    const struct reference_path *a = left, *b = right;
    return g_str_equal(a->text, b->text) && g_str_equal(a->process, b->process);
}

static guint line_holder_hash(gconstpointer key)
{
    return line_key_hash(key) ^ g_str_hash(((const struct line_holder *)key)->name);
}

static gboolean line_holder_equal(gconstpointer left, gconstpointer right)
{
    const struct line_holder *a = left, *b = right;
    return line_key_equal(a, b) && g_str_equal(a->name, b->name);
}

static void holder_free(gpointer holder)
{
    g_clear_pointer(&((struct holder *)holder)->series, g_array_unref);
    g_free(holder);
}

struct holders *holders_new(void)
{
    struct holders *holders = g_rc_box_new(struct holders);
    *holders = (struct holders){
        .all = g_ptr_array_new_with_free_func(holder_free),
        .paths = g_ptr_array_new_with_free_func(g_free),
        .by_name = g_hash_table_new(holder_hash, holder_equal),
        .by_text = g_hash_table_new(path_hash, path_equal),
        .line_holders = g_hash_table_new_full(line_holder_hash, line_holder_equal, g_free, NULL),
        .looked_up_bytes = g_hash_table_new_full(line_key_hash, line_key_equal, g_free, NULL),
        .texts = g_string_chunk_new(1 << 16),
    };
    return holders;
}

struct holders *holders_ref(struct holders *holders)
{
    return g_rc_box_acquire(holders);
}

static void holders_clear(gpointer pointer)
{
    struct holders *holders = pointer;
    g_hash_table_unref(holders->looked_up_bytes);
    g_hash_table_unref(holders->line_holders);
    g_hash_table_unref(holders->by_text);
    g_hash_table_unref(holders->by_name);
    g_clear_pointer(&holders->times, g_array_unref);
    g_clear_pointer(&holders->baselines, g_hash_table_unref);
    g_ptr_array_unref(holders->paths);
    g_ptr_array_unref(holders->all);
    g_string_chunk_free(holders->texts);
}

void holders_free(struct holders *holders)
{
    if (holders)
        g_rc_box_release_full(holders, holders_clear);
}

static const char *keep_text(struct holders *holders, const char *text)
{
    return g_string_chunk_insert_const(holders->texts, text);
}

struct short_text holder_id(const char *program, const char *name, enum hold hold)
{
    g_autofree char *identity = g_strjoin("\n", program, name, hold_keys[hold], NULL);
    g_autofree char *hash = g_compute_checksum_for_string(G_CHECKSUM_SHA1, identity, -1);
    return short_text("%.12s", hash);
}

const struct holder *holders_find(const struct holders *holders, const struct holder *like)
{
    return g_hash_table_lookup(holders->by_name, like);
}

struct holder *holders_add(struct holders *holders, const struct holder *holder)
{
    struct holder *sum = g_hash_table_lookup(holders->by_name, holder);
    bool is_first = !sum;
    if (is_first) {
        sum = g_new(struct holder, 1);
        *sum = (struct holder){keep_text(holders, holder->program),
                               keep_text(holders, holder->name),
                               holder->hold,
                               "",
                               "",
                               .graph_kinds = "",
                               .id = "",
                               .verdict = VERDICT_NONE};
        g_ptr_array_add(holders->all, sum);
        g_hash_table_add(holders->by_name, sum);
    }
    if (holder->id && !*sum->id)
        sum->id = keep_text(holders, holder->id);
    if (holder->bytes > sum->bytes)
        sum->contents = keep_text(holders, holder->contents);
    if (holder->graph_nodes > sum->graph_nodes)
        sum->graph_kinds = keep_text(holders, holder->graph_kinds);
    if (holder->shared_bytes > sum->shared_bytes)
        sum->other = keep_text(holders, holder->other);
    schema_merge(holder_schema, sum, holder, is_first, holders->texts);
    return sum;
}

void holders_add_path(struct holders *holders, struct reference_path path)
{
    struct reference_path *sum = g_hash_table_lookup(holders->by_text, &path);
    if (!sum) {
        sum = g_new(struct reference_path, 1);
        *sum = (struct reference_path){
            keep_text(holders, path.process), .text = g_string_chunk_insert(holders->texts, path.text),
            .holder_id = path.holder_id ? keep_text(holders, path.holder_id) : NULL};
        g_ptr_array_add(holders->paths, sum);
        g_hash_table_add(holders->by_text, sum);
    }
    sum->bytes += path.bytes;
    sum->objects += path.objects;
    sum->gained_bytes += path.gained_bytes;
}

void holders_add_stats(struct holders *holders, const struct scan_stats *more)
{
    struct scan_stats *sum = &holders->stats;
    schema_merge(scan_schema, sum, more, false, holders->texts);
    for (enum gap gap = 0; gap < GAPS; gap++)
        sum->gaps[gap] += more->gaps[gap];
}

bool scan_account(const struct scan_stats *stats, int64_t rows[ACCOUNT_ROWS])
{
    rows[ROW_HOLDERS] = stats->explained_bytes - stats->lost_bytes;
    rows[ROW_LOST] = stats->lost_bytes;
    rows[ROW_OVERHEAD] = stats->overhead_bytes + stats->inline_bytes;
    rows[ROW_FREE_HEAP] = stats->free_heap_bytes;
    rows[ROW_CODE_AND_FILES] = stats->file_bytes - stats->held_file_bytes + stats->library_data_bytes;
    rows[ROW_STACKS] = stats->stack_bytes;
    rows[ROW_UNEXPLAINED] = stats->resident_bytes;
    for (enum account_row row = 0; row < ROW_UNEXPLAINED; row++)
        rows[ROW_UNEXPLAINED] -= rows[row];
    return stats->processes && stats->accounted_processes == stats->processes;
}

static int most_severe_first(gconstpointer left, gconstpointer right)
{
    const struct holder *a = *(struct holder *const *)left, *b = *(struct holder *const *)right;
    enum verdict first = MIN(a->verdict, VERDICT_LEVELLED), second = MIN(b->verdict, VERDICT_LEVELLED);
    if (first != second)
        return first < second ? -1 : 1;
    if (first != VERDICT_LEVELLED && a->gained_bytes != b->gained_bytes)
        return a->gained_bytes > b->gained_bytes ? -1 : 1;
    return a->bytes != b->bytes ? (a->bytes < b->bytes) - (a->bytes > b->bytes) : strcmp(a->name, b->name);
}

static int larger_first(gconstpointer left, gconstpointer right)
{
    const struct reference_path *a = *(struct reference_path *const *)left,
                                *b = *(struct reference_path *const *)right;
    return a->bytes != b->bytes ? (a->bytes < b->bytes) - (a->bytes > b->bytes) : strcmp(a->text, b->text);
}

void holders_rank(struct holders *holders)
{
    g_ptr_array_sort(holders->all, most_severe_first);
    g_ptr_array_sort(holders->paths, larger_first);
}

bool holders_are_partial(const struct holders *holders)
{
    for (enum gap gap = GAP_INTERRUPTED; gap < GAPS; gap++) {
        if (holders->stats.gaps[gap])
            return true;
    }
    return false;
}

static void add_to_line_holder(GHashTable *line_holders, struct line_holder more)
{
    struct line_holder *sum = g_hash_table_lookup(line_holders, &more);
    if (!sum) {
        g_hash_table_add(line_holders, g_memdup2(&more, sizeof(more)));
        return;
    }
    sum->bytes += more.bytes;
    sum->certain_bytes += more.certain_bytes;
}

void holders_note_looked_up(struct holders *holders, struct line_key key, double bytes)
{
    add_to_line_holder(holders->looked_up_bytes, (struct line_holder){key, "", bytes, 0});
}

void holders_note_line_holder(struct holders *holders, struct line_holder line_holder)
{
    line_holder.name = keep_text(holders, line_holder.name);
    add_to_line_holder(holders->line_holders, line_holder);
}

void holders_name_line_holders(const struct holders *holders, GArray *timelines)
{
    g_autoptr(GHashTable) by_key = g_hash_table_new(line_key_hash, line_key_equal);
    for (guint i = 0; i < timelines->len; i++)
        g_hash_table_add(by_key, &g_array_index(timelines, struct timeline, i));
    GHashTableIter iterator;
    g_hash_table_iter_init(&iterator, holders->line_holders);
    for (struct line_holder *line_holder;
         g_hash_table_iter_next(&iterator, (gpointer *)&line_holder, NULL);) {
        struct timeline *timeline = g_hash_table_lookup(by_key, line_holder);
        const struct line_holder *lookup = g_hash_table_lookup(holders->looked_up_bytes, line_holder);
        double share = lookup ? MIN(line_holder->bytes / lookup->bytes, 1) : 0;
        if (timeline && lookup)
            timeline->stats.found_share =
                MIN(timeline->stats.found_share + line_holder->certain_bytes / lookup->bytes, 1);
        if (timeline && share >= MAX(HELD_SHARE_MIN, timeline->held_share)) {
            timeline->held_by = line_holder->name;
            timeline->held_share = share;
        }
    }
}

void holders_mark(const struct holders *holders, struct marks *marks)
{
    if (!holders)
        return;
    GHashTableIter iterator;
    g_hash_table_iter_init(&iterator, holders->looked_up_bytes);
    for (struct line_holder *lookup; g_hash_table_iter_next(&iterator, (gpointer *)&lookup, NULL);)
        mark(marks, lookup->key.frame);
}

GPtrArray *listed_holders(const struct holders *holders)
{
    GPtrArray *listed = g_ptr_array_new();
    for (guint i = 0; i < holders->all->len && listed->len < LISTED_HOLDERS_MAX; i++) {
        struct holder *holder = holders->all->pdata[i];
        if (i < LISTED_HOLDERS_MAX - GRAPH_HOLDERS_MAX || holder->graph_tensors)
            g_ptr_array_add(listed, holder);
    }
    return listed;
}
