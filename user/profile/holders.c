#include "profile/holders.h"

#include "hash.h"

/* A pool holds the objects of many lines, and blocks are freed while they are looked for. */
#define GRAPH_HOLDERS_MAX 64
#define KEPT_SHARE_MIN 0.25

const char *const gap_names[GAPS] = {
    [GAP_CHANGED] = "changed",     [GAP_SWAPPED] = "swapped",         [GAP_LAYOUT] = "unknown_layout",
    [GAP_CHAINS] = "cut_chains",   [GAP_HEAPS] = "changed_heaps",     [GAP_NO_POOLS] = "no_pools",
    [GAP_PROCESSES] = "processes", [GAP_INTERRUPTED] = "interrupted", [GAP_ENDED] = "ended",
    [GAP_ROOM] = "out_of_room",    [GAP_NEAR_LIMIT] = "near_limit",
};

const char *const hold_names[HOLDS] = {
    [HOLD_REFERENCE] = "reference",
    [HOLD_CYCLE] = "cycle",
    [HOLD_FOREIGN] = "c_code",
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

static guint chain_hash(gconstpointer key)
{
    const struct chain *chain = key;
    return hash_mix(g_str_hash(chain->text), g_str_hash(chain->process));
}

static gboolean chain_equal(gconstpointer left, gconstpointer right)
{
    const struct chain *a = left, *b = right;
    return g_str_equal(a->text, b->text) && g_str_equal(a->process, b->process);
}

static guint keeper_hash(gconstpointer key)
{
    return line_key_hash(key) ^ g_str_hash(((const struct keeper *)key)->name);
}

static gboolean keeper_equal(gconstpointer left, gconstpointer right)
{
    const struct keeper *a = left, *b = right;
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
        .chains = g_ptr_array_new_with_free_func(g_free),
        .by_name = g_hash_table_new(holder_hash, holder_equal),
        .by_text = g_hash_table_new(chain_hash, chain_equal),
        .keepers = g_hash_table_new_full(keeper_hash, keeper_equal, g_free, NULL),
        .sought_bytes = g_hash_table_new_full(line_key_hash, line_key_equal, g_free, NULL),
        .texts = g_string_chunk_new(1 << 16),
    };
    return holders;
}

struct holders *holders_share(struct holders *holders)
{
    return g_rc_box_acquire(holders);
}

static void holders_clear(gpointer pointer)
{
    struct holders *holders = pointer;
    g_hash_table_unref(holders->sought_bytes);
    g_hash_table_unref(holders->keepers);
    g_hash_table_unref(holders->by_text);
    g_hash_table_unref(holders->by_name);
    g_clear_pointer(&holders->times, g_array_unref);
    g_ptr_array_unref(holders->chains);
    g_ptr_array_unref(holders->all);
    g_string_chunk_free(holders->texts);
}

void holders_free(struct holders *holders)
{
    if (holders)
        g_rc_box_release_full(holders, holders_clear);
}

static const char *keep(struct holders *holders, const char *text)
{
    return g_string_chunk_insert_const(holders->texts, text);
}

const struct holder *holders_find(const struct holders *holders, const struct holder *like)
{
    return g_hash_table_lookup(holders->by_name, like);
}

struct holder *holders_add(struct holders *holders, const struct holder *holder)
{
    struct holder *sum = g_hash_table_lookup(holders->by_name, holder);
    if (!sum) {
        sum = g_new(struct holder, 1);
        *sum =
            (struct holder){keep(holders, holder->program), keep(holders, holder->name), holder->hold, "", "",
                            .verdict = VERDICT_NONE};
        g_ptr_array_add(holders->all, sum);
        g_hash_table_add(holders->by_name, sum);
    }
    if (holder->bytes > sum->bytes)
        sum->contents = keep(holders, holder->contents);
    if (holder->shared_bytes > sum->shared_bytes)
        sum->other = keep(holders, holder->other);
    sum->bytes += holder->bytes;
    sum->objects += holder->objects;
    sum->processes += holder->processes;
    sum->shared_bytes += holder->shared_bytes;
    sum->guessed_bytes += holder->guessed_bytes;
    sum->inherited_objects += holder->inherited_objects;
    sum->graph_tensors += holder->graph_tensors;
    return sum;
}

void holders_add_chain(struct holders *holders, struct chain chain)
{
    struct chain *sum = g_hash_table_lookup(holders->by_text, &chain);
    if (!sum) {
        sum = g_new(struct chain, 1);
        *sum = (struct chain){keep(holders, chain.process),
                              .text = g_string_chunk_insert(holders->texts, chain.text)};
        g_ptr_array_add(holders->chains, sum);
        g_hash_table_add(holders->by_text, sum);
    }
    sum->bytes += chain.bytes;
    sum->objects += chain.objects;
    sum->gained_bytes += chain.gained_bytes;
}

void holders_add_facts(struct holders *holders, const struct scan_facts *more)
{
    struct scan_facts *sum = &holders->facts;
    sum->time_us = MAX(sum->time_us, more->time_us);
    sum->seconds = MAX(sum->seconds, more->seconds);
    sum->scans = MAX(sum->scans, more->scans);
    sum->compared_seconds = MAX(sum->compared_seconds, more->compared_seconds);
    sum->processes += more->processes;
    sum->running_processes += more->running_processes;
    sum->objects += more->objects;
    sum->bytes += more->bytes;
    sum->resident_bytes += more->resident_bytes;
    sum->file_bytes += more->file_bytes;
    sum->explained_bytes += more->explained_bytes;
    sum->inline_bytes += more->inline_bytes;
    sum->inherited_bytes += more->inherited_bytes;
    for (enum gap gap = 0; gap < GAPS; gap++)
        sum->gaps[gap] += more->gaps[gap];
}

static int most_pressing_first(gconstpointer left, gconstpointer right)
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
    const struct chain *a = *(struct chain *const *)left, *b = *(struct chain *const *)right;
    return a->bytes != b->bytes ? (a->bytes < b->bytes) - (a->bytes > b->bytes) : strcmp(a->text, b->text);
}

void holders_rank(struct holders *holders)
{
    g_ptr_array_sort(holders->all, most_pressing_first);
    g_ptr_array_sort(holders->chains, larger_first);
}

bool holders_are_partial(const struct holders *holders)
{
    for (enum gap gap = GAP_INTERRUPTED; gap < GAPS; gap++) {
        if (holders->facts.gaps[gap])
            return true;
    }
    return false;
}

static void add_to_keeper(GHashTable *keepers, struct keeper more)
{
    struct keeper *sum = g_hash_table_lookup(keepers, &more);
    if (sum)
        sum->bytes += more.bytes;
    else
        g_hash_table_add(keepers, g_memdup2(&more, sizeof(more)));
}

void holders_note_sought(struct holders *holders, struct line_key key, double bytes)
{
    add_to_keeper(holders->sought_bytes, (struct keeper){key, "", bytes});
}

void holders_note_kept(struct holders *holders, struct keeper keeper)
{
    keeper.name = keep(holders, keeper.name);
    add_to_keeper(holders->keepers, keeper);
}

void holders_name_keepers(const struct holders *holders, GArray *timelines)
{
    g_autoptr(GHashTable) by_key = g_hash_table_new(line_key_hash, line_key_equal);
    for (guint i = 0; i < timelines->len; i++)
        g_hash_table_add(by_key, &g_array_index(timelines, struct timeline, i));
    GHashTableIter iterator;
    g_hash_table_iter_init(&iterator, holders->keepers);
    for (struct keeper *keeper; g_hash_table_iter_next(&iterator, (gpointer *)&keeper, NULL);) {
        struct timeline *timeline = g_hash_table_lookup(by_key, keeper);
        const struct keeper *sought = g_hash_table_lookup(holders->sought_bytes, keeper);
        double share = sought ? MIN(keeper->bytes / sought->bytes, 1) : 0;
        if (timeline && share >= MAX(KEPT_SHARE_MIN, timeline->held_share)) {
            timeline->held_by = keeper->name;
            timeline->held_share = share;
        }
    }
}

void holders_mark(const struct holders *holders, struct marks *marks)
{
    if (!holders)
        return;
    GHashTableIter iterator;
    g_hash_table_iter_init(&iterator, holders->sought_bytes);
    for (struct keeper *sought; g_hash_table_iter_next(&iterator, (gpointer *)&sought, NULL);)
        mark(marks, sought->key.frame);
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
