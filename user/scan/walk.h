/*
 * The breadth-first search over the object graph. Each object is charged once, to the first reference path
 * that reaches it, which is the shortest from the roots that have been added so far. So the order in which
 * the caller adds roots and drains the queue decides which root gets a shared object.
 *
 * Call these functions from the thread that runs the scan.
 */
#pragma once

#include "scan/path_tree.h"
#include "scan/sample_lookup.h"
#include "scan/traverse.h"

/*
 * The profiler's memory for one node, including its entries in the queue and in the table of addresses, when
 * that table is at its lowest load.
 */
#define NODE_BYTES 56

/* A node's state can only change to one that is later in this list. */
enum node_state {
    NODE_UNREACHED, /* found among the allocator's blocks, and not yet through a reference */
    NODE_POSTPONED, /* reached only by a secondary reference, so an ordinary one can still claim it */
    NODE_RESERVED,  /* set aside for a root by walk_reserve() */
    NODE_CLAIMED,   /* charged to its path, and queued or already traversed */
};

#define NO_NODE UINT32_MAX

/* An object, or a buffer that objects may share. It is packed, because there can be many millions. */
struct node {
    uint64_t address : 48; /* for a buffer, with the low bit set */
    uint64_t state : 2;    /* enum node_state */
    uint64_t flags : 6;    /* the enum reference_flag of the reference that reached it */
    uint64_t was_reserved : 1;
    uint64_t is_object : 1;          /* it has been traversed as an object */
    uint64_t bytes : 64 - PATH_BITS; /* without those on pages shared with the parent process */
    uint64_t path : PATH_BITS;
    union {
        uint32_t parent;                 /* the number of the node that it was reached from, or NO_NODE */
        uint32_t unexplained_references; /* while NODE_UNREACHED: references to it that were not found */
    };
    uint32_t other; /* the path of a second holder that refers to it, or NO_PATH */
};

struct walk {
    struct visitor visitor; /* receives the referents and the memory of `current` */
    struct scan_context *scan;
    struct path_tree *paths;
    struct sample_lookup *lookup;
    GArray *nodes;          /* of struct node; a node's index is its number */
    GArray *order;          /* the queue: the numbers of the claimed nodes, each after its parent */
    GArray *postponed;      /* the numbers of the nodes that became NODE_POSTPONED */
    GHashTable *regions;    /* for each region of the address space, a table of its nodes by address */
    GHashTable *region;     /* the table that was looked up last, or NULL if that region has none */
    uint64_t region_number; /* of that region */
    uint32_t nodes_max;
    uint32_t traversed;        /* how many nodes of `order` are done */
    uint32_t current;          /* the node that is being traversed, or NO_NODE for a root */
    uint32_t path;             /* the path of that node or root */
    bool is_current_inherited; /* its memory is all on pages shared with the parent process */
    bool is_current_detail;    /* it was reached with REFERENCE_IS_DETAIL */
    bool tracks_other_holders; /* whether a second reference to a claimed node sets its `other` */
};

/*
 * Returns an empty walk, which the caller frees with walk_free(). It borrows the context and the lookup. The
 * scan stops with GAP_SCAN_MEMORY if it needs more than `nodes_max` nodes.
 */
struct walk *walk_new(struct scan_context *scan, struct sample_lookup *lookup, uint32_t nodes_max);
void walk_free(struct walk *walk);
DEFINE_SCOPED(walk)

/* Returns the node with this number. Like every pointer to a node, it is valid until a node is added. */
static inline struct node *walk_node(const struct walk *walk, uint32_t number)
{
    return &g_array_index(walk->nodes, struct node, number);
}

/* Returns the node for this address, or NULL if there is none. */
struct node *walk_find(struct walk *walk, uint64_t address);

/*
 * Adds a NODE_UNREACHED node for an address that has none. At the limit on nodes, it stops the scan and
 * returns NULL.
 */
struct node *walk_add(struct walk *walk, uint64_t address);

/*
 * Returns the walk's visitor, set up to charge referents directly to this path, as those of a root. It stays
 * set up until the next call or the next drain. Pass it only references, and no memory.
 */
struct visitor *walk_from(struct walk *walk, uint32_t path);

/*
 * Reserves an object for this path, so that no other reference can claim it. Returns false if the object
 * already has a node, or at the limit on nodes.
 */
bool walk_reserve(struct walk *walk, uint64_t object, uint32_t path, unsigned flags);

/* Queues an object that walk_reserve() has reserved. Call it at most once for each. */
void walk_release(struct walk *walk, uint64_t object);

/*
 * Traverses the queued objects and all that their ordinary references lead to, unless the scan stops first.
 */
void walk_drain(struct walk *walk);

/*
 * Like walk_drain(), but then also claims and traverses the objects that only secondary references lead to.
 */
void walk_drain_all(struct walk *walk);
