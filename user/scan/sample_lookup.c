#include "scan/sample_lookup.h"

#include "hash.h"

struct lookup_match {
    struct line_key key;
    uint32_t holder;
    double bytes;
};

struct sample_lookup {
    const GArray *blocks;
    GHashTable *finds;
};

static guint find_hash(gconstpointer key)
{
    return hash_mix(line_key_hash(key), ((const struct lookup_match *)key)->holder);
}

static gboolean find_equal(gconstpointer left, gconstpointer right)
{
    const struct lookup_match *a = left, *b = right;
    return a->holder == b->holder && line_key_equal(a, b);
}

/* Equal if the first starts within the second. */
static int by_place(const void *left, const void *right)
{
    const struct range *a = left, *b = right;
    return (a->start >= b->end) - (a->start < b->start);
}

static int lower_first(const void *left, const void *right)
{
    const struct range *a = left, *b = right;
    return (a->start > b->start) - (a->start < b->start);
}

struct sample_lookup *sample_lookup_new(GArray *blocks)
{
    struct sample_lookup *lookup = g_new(struct sample_lookup, 1);
    g_array_sort(blocks, lower_first);
    *lookup = (struct sample_lookup){blocks, g_hash_table_new_full(find_hash, find_equal, g_free, NULL)};
    return lookup;
}

void sample_lookup_free(struct sample_lookup *lookup)
{
    if (lookup)
        g_hash_table_unref(lookup->finds);
    g_free(lookup);
}

void sample_lookup_note(struct sample_lookup *lookup, struct range memory, uint32_t holder)
{
    const GArray *blocks = lookup->blocks;
    const struct sampled_block *block =
        blocks->len ? bsearch(&memory, blocks->data, blocks->len, sizeof(*block), by_place) : NULL;
    if (!block)
        return;
    struct lookup_match find = {block->key, holder, 0}, *sum = g_hash_table_lookup(lookup->finds, &find);
    if (!sum)
        g_hash_table_add(lookup->finds, sum = g_memdup2(&find, sizeof(find)));
    /* An instance's values are part of its block, and no part of its size. */
    bool is_whole = block->key.kind != KIND_POOLED_OBJECTS;
    sum->bytes += (double)block->weight *
                  (is_whole ? 1 : (double)range_overlap(memory, block->range) / (double)block->used_bytes);
}

void sample_lookup_export(const struct sample_lookup *lookup, const struct path_tree *paths,
                          struct holders *holders)
{
    for (guint i = 0; i < lookup->blocks->len; i++) {
        const struct sampled_block *block = &g_array_index(lookup->blocks, struct sampled_block, i);
        holders_note_looked_up(holders, block->key, (double)block->weight);
    }
    GHashTableIter iterator;
    g_hash_table_iter_init(&iterator, lookup->finds);
    for (const struct lookup_match *find; g_hash_table_iter_next(&iterator, (gpointer *)&find, NULL);) {
        g_autofree char *name = path_name(paths, find->holder);
        holders_note_line_holder(holders, (struct line_holder){find->key, name, find->bytes});
    }
}
