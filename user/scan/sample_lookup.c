#include "scan/sample_lookup.h"

#include <assert.h>

#include "hash.h"

struct sample_lookup {
    const GArray *blocks;
    bool *is_found;      /* for each block that is not a pool, whether it has been credited */
    GHashTable *matches; /* a set of struct lookup_match */
};

static_assert(offsetof(struct lookup_match, key) == 0, "a match is hashed as a line_key");
static_assert(offsetof(struct sampled_block, range) == 0, "a block is compared as a range");

static guint match_hash(gconstpointer key)
{
    return hash_mix(line_key_hash(key), ((const struct lookup_match *)key)->path);
}

static gboolean match_equal(gconstpointer left, gconstpointer right)
{
    const struct lookup_match *a = left, *b = right;
    return a->path == b->path && line_key_equal(a, b);
}

/* For bsearch(): returns 0 if the first range starts within the second. */
static int compare_containing(const void *left, const void *right)
{
    const struct range *a = left, *b = right;
    return (a->start >= b->end) - (a->start < b->start);
}

static int compare_starts(const void *left, const void *right)
{
    const struct range *a = left, *b = right;
    return (a->start > b->start) - (a->start < b->start);
}

struct sample_lookup *sample_lookup_new(GArray *blocks)
{
    struct sample_lookup *lookup = g_new(struct sample_lookup, 1);
    g_array_sort(blocks, compare_starts);
    *lookup = (struct sample_lookup){blocks, g_new0(bool, blocks->len),
                                     g_hash_table_new_full(match_hash, match_equal, g_free, NULL)};
    return lookup;
}

void sample_lookup_free(struct sample_lookup *lookup)
{
    if (!lookup)
        return;
    g_hash_table_unref(lookup->matches);
    g_free(lookup->is_found);
    g_free(lookup);
}

void sample_lookup_match(struct sample_lookup *lookup, struct range memory, uint32_t path)
{
    const GArray *blocks = lookup->blocks;
    const struct sampled_block *block =
        blocks->len ? bsearch(&memory, blocks->data, blocks->len, sizeof(*block), compare_containing) : NULL;
    bool *is_found = block ? &lookup->is_found[block - (const struct sampled_block *)blocks->data] : NULL;
    if (!block || *is_found)
        return;
    struct lookup_match match = {block->key, path, 0}, *sum = g_hash_table_lookup(lookup->matches, &match);
    if (!sum)
        g_hash_table_add(lookup->matches, sum = g_memdup2(&match, sizeof(match)));
    /*
     * A pool holds many objects, so each gets its share of the weight. Any other block is credited whole,
     * because an object's size can be less than its block: it leaves out an instance's inline values.
     */
    bool is_whole = block->key.kind != KIND_POOLED_OBJECTS;
    *is_found = is_whole;
    sum->bytes += (double)block->weight *
                  (is_whole ? 1 : (double)range_overlap(memory, block->range) / (double)block->used_bytes);
}

GList *sample_lookup_matches(const struct sample_lookup *lookup)
{
    return g_hash_table_get_keys(lookup->matches);
}

void sample_lookup_export(const struct sample_lookup *lookup, const struct path_tree *paths,
                          struct holders *holders)
{
    for (guint i = 0; i < lookup->blocks->len; i++) {
        const struct sampled_block *block = &g_array_index(lookup->blocks, struct sampled_block, i);
        holders_note_looked_up(holders, block->key, (double)block->weight);
    }
    GHashTableIter iterator;
    g_hash_table_iter_init(&iterator, lookup->matches);
    for (const struct lookup_match *match; g_hash_table_iter_next(&iterator, (gpointer *)&match, NULL);) {
        g_autofree char *name = path_name(paths, match->path);
        const struct step *step = path_tree_step(paths, match->path);
        bool is_certain = !step->is_estimated && !step->is_in_graph &&
                          path_tree_root_of(paths, match->path)->hold != HOLD_LOST;
        holders_note_line_holder(
            holders, (struct line_holder){match->key, name, match->bytes, is_certain ? match->bytes : 0});
    }
}
