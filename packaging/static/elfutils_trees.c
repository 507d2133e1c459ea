/*
 * The static libraries of elfutils 0.192, which Debian 13 ships, call these functions but do not define them.
 * The originals wrap tsearch with a lock. No lock is needed here, because only one thread at a time uses each
 * ELF file.
 */
#include <search.h>
#include <stddef.h>

/* This matches the start of elfutils' own struct search_tree. */
struct search_tree {
    void *root;
};

void eu_search_tree_init(struct search_tree *tree)
{
    tree->root = NULL;
}

void eu_tdestroy(struct search_tree *tree, void (*free_key)(void *))
{
    tdestroy(tree->root, free_key);
}

void eu_search_tree_fini(struct search_tree *tree, void (*free_key)(void *))
{
    eu_tdestroy(tree, free_key);
}

void *eu_tsearch(const void *key, struct search_tree *tree, int (*compare)(const void *, const void *))
{
    return tsearch(key, &tree->root, compare);
}

void *eu_tfind(const void *key, struct search_tree *tree, int (*compare)(const void *, const void *))
{
    return tfind(key, &tree->root, compare);
}

void *eu_tdelete(const void *key, struct search_tree *tree, int (*compare)(const void *, const void *))
{
    return tdelete(key, &tree->root, compare);
}
