/* Goes breadth first through all that is offered to it, and charges each object to the first chain that gets
 * there. */
#pragma once

#include "scan/path_tree.h"
#include "scan/sample_lookup.h"
#include "scan/traverse.h"

/* With its place in the queue and in the table of addresses, at its emptiest. */
#define NODE_BYTES 56

enum node_state {
    NODE_UNREACHED, /* found by its allocator; `parent` counts the references to it that are not accounted for
                     */
    NODE_OFFERED,   /* by a minor reference */
    NODE_RESERVED,  /* for a root */
    NODE_CLAIMED,
};

#define NO_NODE UINT32_MAX

struct node {
    uint64_t address : 48, state : 2, flags : 6;
    uint64_t is_pinned : 1, is_object : 1;
    uint64_t bytes : 64 - PATH_BITS, path : PATH_BITS;
    uint32_t parent;
    uint32_t other; /* the holder of a second reference, or NO_PATH */
};

struct walk {
    struct visitor visitor; /* what is told to it is told of `current` */
    struct scan_context *scan;
    struct path_tree *paths;
    struct sample_lookup *lookup;
    GArray *nodes;
    GArray *order;   /* the nodes' numbers, as they were claimed, so each comes after its parent */
    GArray *offered; /* numbers too */
    GHashTable *regions;
    GHashTable *region; /* the latest of them */
    uint64_t region_number;
    uint32_t nodes_max, traversed;
    uint32_t current, path;
    bool is_current_inherited, is_current_detail;
    bool notes_others;
};

/* Borrows the heap and what is sought. */
struct walk *walk_new(struct scan_context *scan, struct sample_lookup *lookup, uint32_t nodes_max);
void walk_free(struct walk *walk);
DEFINE_SCOPED(walk)

/* Valid until a node is added. */
static inline struct node *walk_node(const struct walk *walk, uint32_t number)
{
    return &g_array_index(walk->nodes, struct node, number);
}

/* NULL if it has not been met. */
struct node *walk_find(struct walk *walk, uint64_t address);

/* NULL if there is no room, which stops the scan. */
struct node *walk_add(struct walk *walk, uint64_t address);

/* What is told to this visitor is held by the route itself. */
struct visitor *walk_from(struct walk *walk, uint32_t path);

/* Keeps the object for this route, whoever else refers to it. Returns false if it is taken. */
bool walk_reserve(struct walk *walk, uint64_t object, uint32_t path, unsigned flags);
void walk_release(struct walk *walk, uint64_t object);

/* Explores all that has been claimed, and all that it leads to. */
void walk_drain(struct walk *walk);

/* The same, and then what only minor references lead to. */
void walk_drain_all(struct walk *walk);
