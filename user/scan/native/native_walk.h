/*
 * The state of the search through native memory, and the rule that charges each block once: a block is taken
 * as soon as the walk has a node anywhere inside it. Call these functions from the thread that runs the scan.
 */
#pragma once

#include "scan/native/block_index.h"
#include "scan/native/classes.h"
#include "scan/walk.h"

/* A pointer that has been read and is still to be followed. */
struct pointer {
    uint64_t address;
    uint32_t path; /* of what has the pointer */
    uint32_t note; /* up to POINTER_NOTE_BITS bits, whose meaning depends on the queue */
};
#define POINTER_NOTE_BITS (8 * QUEUED_ADDRESS_BYTES - PATH_BITS)

enum native_queue {
    /* These have two entries for each struct pointer. */
    QUEUE_OF_GRAPHS,        /* to the grad_fn of a tensor */
    QUEUE_OF_POINTERS,      /* of unknown meaning; the note says whether it is exact, as in struct visitor */
    QUEUE_OF_LATE_POINTERS, /* the same, for those that wait until no other leads any further */
    QUEUE_OF_LAST_POINTERS, /* the same, for those that are probably stale and wait for the libraries too */
    /* These have the addresses of what has been charged, and is still to be read. */
    QUEUE_OF_NODES,        /* nodes of graphs, for their edges */
    QUEUE_OF_SAVING_NODES, /* the same nodes, for their other members */
    QUEUE_OF_BLOCKS,
    QUEUE_OF_LARGE_BLOCKS, /* these have no class, and are more likely to hold data than pointers */
    NATIVE_QUEUES
};

struct native_walk {
    struct walk *walk;
    struct scan_context *scan;
    const struct block_index *index; /* may be NULL */
    struct address_queue queues[NATIVE_QUEUES];
    uint64_t node_base_bytes; /* sizeof(torch::autograd::Node), or 0 until it is known */
    bool is_target_running, is_whole_scan;
    const char *graph_label, *native_label, *saved_label, *tensor_label; /* interned */
};

/*
 * Returns whether more native blocks may be recorded, and counts a gap if not. The last part of the walk's
 * memory is left for Python objects.
 */
bool native_has_room(struct native_walk *native);

void native_push(struct native_walk *native, enum native_queue queue, struct pointer pointer);

/* The queue must not be empty. */
struct pointer native_pop(struct native_walk *native, enum native_queue queue);

/* Queues a word of unknown meaning, unless it cannot point to a block, or points to something that is taken.
 */
void native_add_pointer(struct native_walk *native, uint64_t word, uint32_t path, bool is_exact);

/* Returns whether a word is worth looking up as a pointer. It reads no block. */
bool native_may_be_pointer(struct native_walk *native, uint64_t word);

/* Returns the block of a C++ object, which make_shared puts after the counts, or an empty range at 0. */
struct range native_block_of(struct native_walk *native, uint64_t object);

/* Returns whether the block has been charged, or has a Python object or a buffer in it. */
static inline bool native_is_taken(struct native_walk *native, struct range block)
{
    return node_table_has_any(native->walk->nodes, block);
}

/*
 * Charges a block to a path, whether or not it is taken. With `is_counted`, it counts as one object of the
 * path's class. Returns its node, or NULL if there is no room.
 */
struct node *native_charge(struct native_walk *native, struct range block, uint32_t path, bool is_counted);

/* Like native_charge(), for the block of a C++ object if that is not taken. Otherwise it returns NULL. */
struct node *native_charge_object(struct native_walk *native, uint64_t object, uint32_t path,
                                  bool is_counted);

/*
 * Returns the step of this kind, STEP_GRAPH or STEP_NATIVE, that the native part of `path` has, or adds it.
 * The classes are listed directly under it, so that a long chain of blocks gives a short path.
 */
uint32_t native_group_of(struct native_walk *native, uint32_t path, enum step_kind kind);
