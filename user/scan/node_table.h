/*
 * What the scan knows about each object that it has found, by address. There can be hundreds of millions of
 * objects, so a node is one word, and the table needs about a tenth more than that.
 *
 * A table is not thread-safe.
 */
#pragma once

#include "base/ranges.h"
#include "scan/path_tree.h"

/* A node's state can only change to one that is later in this list, unless its variable is rebound. */
enum node_state {
    NODE_UNREACHED, /* found among the allocator's blocks, and not yet through a reference */
    NODE_POSTPONED, /* reached only by a secondary reference, so an ordinary one can still claim it */
    NODE_RESERVED,  /* set aside for a root by walk_reserve() */
    NODE_CLAIMED,   /* charged to its path, and queued or already traversed */
};

#define NODE_COUNT_MAX ((1U << PATH_BITS) - 1)

/* An object, a buffer that objects may share, or a block of native memory, whose key is that of a buffer. */
struct node {
    uint64_t place : 12; /* private to the table */
    uint64_t state : 2;  /* enum node_state */
    uint64_t flags : 7;  /* the enum reference_flag of the reference that reached it */
    uint64_t was_reserved : 1;
    uint64_t was_replaced : 1; /* its variable was rebound before it could be traversed */
    uint64_t is_shared : 1;    /* its bytes have been counted as kept by `other` too */
    uint64_t path : PATH_BITS;
    /*
     * The path of a second holder that refers to it, or NO_PATH. While the node is NODE_UNREACHED, it is the
     * number of references to it that were not found, up to NODE_COUNT_MAX.
     */
    uint64_t other : PATH_BITS;
};

/* Returns the key of a buffer. An object's key is its address, which is a multiple of 8. */
static inline uint64_t buffer_key(uint64_t address)
{
    return (address & ~7ULL) | 1;
}

struct node_table;

/* Returns an empty table, which the caller frees with node_table_free(). */
struct node_table *node_table_new(void);
void node_table_free(struct node_table *table);
DEFINE_SCOPED(node_table)

/* Returns the node for this key, or NULL. Like every pointer to a node, it is valid until a node is added. */
struct node *node_table_find(struct node_table *table, uint64_t key);

/* Returns whether any node has a key in this range. The time taken grows with the length of the range. */
bool node_table_has_any(struct node_table *table, struct range range);

/* Adds a zeroed node for a key that has none, and returns it. */
struct node *node_table_add(struct node_table *table, uint64_t key);

/* Returns about how much of the profiler's memory the table takes. */
uint64_t node_table_bytes(const struct node_table *table);

/* A position in a table. Zero it to start. */
struct node_cursor {
    guint region, index;
    uint64_t key; /* of the node that was returned last */
};

/* Returns the next node, or NULL after the last. No node may be added between the calls. */
struct node *node_table_next(const struct node_table *table, struct node_cursor *cursor);
