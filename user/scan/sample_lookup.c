#include "scan/sample_lookup.h"

#include "hash.h"

struct find {
    struct line_key key;
    uint32_t holder;
    double bytes;
};

struct sought {
    const GArray *blocks;
    GHashTable *finds;
};

static guint find_hash(gconstpointer key)
{
    return hash_mix(line_key_hash(key), ((const struct find *)key)->holder);
}

static gboolean find_equal(gconstpointer left, gconstpointer right)
{
    const struct find *a = left, *b = right;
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

struct sought *sought_new(GArray *blocks)
{
    struct sought *sought = g_new(struct sought, 1);
    g_array_sort(blocks, lower_first);
    *sought = (struct sought){blocks, g_hash_table_new_full(find_hash, find_equal, g_free, NULL)};
    return sought;
}

void sought_free(struct sought *sought)
{
    if (sought)
        g_hash_table_unref(sought->finds);
    g_free(sought);
}

void sought_note(struct sought *sought, struct range memory, uint32_t holder)
{
    const GArray *blocks = sought->blocks;
    const struct sampled_block *block =
        blocks->len ? bsearch(&memory, blocks->data, blocks->len, sizeof(*block), by_place) : NULL;
    if (!block)
        return;
    struct find find = {block->key, holder, 0}, *sum = g_hash_table_lookup(sought->finds, &find);
    if (!sum)
        g_hash_table_add(sought->finds, sum = g_memdup2(&find, sizeof(find)));
    /* An instance's values are part of its block, and no part of its size. */
    bool is_whole = block->key.kind != KIND_POOLED_OBJECTS;
    sum->bytes += (double)block->weight *
                  (is_whole ? 1 : (double)range_overlap(memory, block->range) / (double)block->used_bytes);
}

void sought_export(const struct sought *sought, const struct routes *routes, struct holders *holders)
{
    for (guint i = 0; i < sought->blocks->len; i++) {
        const struct sampled_block *block = &g_array_index(sought->blocks, struct sampled_block, i);
        holders_note_sought(holders, block->key, (double)block->weight);
    }
    GHashTableIter iterator;
    g_hash_table_iter_init(&iterator, sought->finds);
    for (const struct find *find; g_hash_table_iter_next(&iterator, (gpointer *)&find, NULL);) {
        g_autofree char *name = route_name(routes, find->holder);
        holders_note_kept(holders, (struct keeper){find->key, name, find->bytes});
    }
}
