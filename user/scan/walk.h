/*
 * The breadth-first search over the object graph. Each object is charged once, to the first reference path
 * that reaches it, which is the shortest from the roots that have been added so far. So the order in which
 * the caller adds roots and drains the queue decides which root gets a shared object.
 *
 * Call these functions from the thread that runs the scan.
 */
#pragma once

#include "profile/process_sizes.h"
#include "scan/address_queue.h"
#include "scan/node_table.h"
#include "scan/sample_lookup.h"
#include "scan/traverse.h"

/* What the walk has charged to exactly one path. */
struct path_contents {
    uint64_t bytes; /* as sys.getsizeof counts them, without those on pages shared with the parent process */
    uint64_t full_bytes;        /* with those pages, and with what sys.getsizeof leaves out */
    uint32_t objects;           /* those that have any `bytes` */
    uint32_t step_objects;      /* the same, without inner parts and details */
    uint32_t inherited_objects; /* those that have none */
    uint32_t slots;             /* how many variables at this path have had their slots kept */
    uint32_t count;             /* objects of the step's own type, inherited or not */
    uint64_t first;             /* the address of the first of those */
    uint64_t length;            /* the items of all its containers */
    uint64_t longest;           /* the address of the longest container, or 0 */
    uint64_t longest_length;
    uint64_t storage_bytes, viewed_bytes; /* of its tensors' storages, and of the tensors' own elements */
    bool has_shared_storage;              /* one of those storages is in shared memory */
    gint64 time_us;                       /* about when its first object was read, on the monotonic clock */
};

/* A buffer that a second holder refers to. */
struct shared_buffer {
    uint32_t path, other;
    uint64_t bytes;
};

/* A variable of the user's code whose value seemed to have another holder. */
struct contested_variable {
    struct slot slot;
    uint32_t path;
    unsigned flags;
};

#define SLOT_FILTER_ENTRIES 32749

struct walk {
    struct visitor visitor; /* receives the referents and the memory of the current object */
    struct scan_context *scan;
    struct path_tree *paths;
    struct sample_lookup *lookup;
    struct node_table *nodes;
    GArray *contents;           /* of struct path_contents, by path; use walk_contents() */
    GArray *shared_buffers;     /* of struct shared_buffer */
    GArray *descriptors;        /* of struct path_descriptor, with the walk's numbers for paths */
    GHashTable *slots;          /* the struct slot of each queued value of a variable in the user's code */
    GHashTable *read_slots;     /* the same for the values that have been traversed */
    GArray *contested;          /* of struct contested_variable; they are read again at the end of a drain */
    uint64_t bytes_max;         /* the limit on the walk's own memory */
    struct native_walk *native; /* for the visitor's `pointer` and `tensor`, which scan/native sets */
    uint64_t native_bytes;      /* what scan/native needs besides nodes, which counts toward the limit */

    struct address_queue queue;     /* claimed objects that are still to be traversed */
    struct address_queue postponed; /* the objects that became NODE_POSTPONED */
    struct address_queue held;      /* claimed objects that walk_drain_shallow() has left for later */
    struct address_queue urgent;    /* the parts of a short-lived value, which go before `queue` */
    unsigned urgent_left;           /* how many more objects may join `urgent` */

    uint32_t path;             /* the path of the current object or root */
    unsigned flags;            /* of the reference that reached that object */
    uint64_t own_bytes;        /* what has been added to `bytes` for it */
    bool has_charged_object;   /* the object itself has been charged, and further memory is its parts */
    bool is_current_inherited; /* its memory is all on pages shared with the parent process */
    bool is_in_table;          /* it is a part of a variable whose type is_table_type() */
    bool tracks_other_holders; /* whether a second reference to a claimed node sets its `other` */

    uint64_t slots_added; /* counts the entries that have been made in `slots` and `contested` */
    bool may_have_slot[SLOT_FILTER_ENTRIES]; /* a filter in front of `slots` */
};

/*
 * Returns an empty walk, which the caller frees with walk_free(). It borrows the context and the lookup. The
 * scan stops with GAP_SCAN_MEMORY if the walk needs more than `bytes_max` of the profiler's memory.
 */
struct walk *walk_new(struct scan_context *scan, struct sample_lookup *lookup, uint64_t bytes_max);
void walk_free(struct walk *walk);
DEFINE_SCOPED(walk)

/* Returns the contents of a path. The pointer is valid until this is called for a newer path. */
struct path_contents *walk_contents(struct walk *walk, uint32_t path);

/* Returns the node for this address, or NULL if there is none. It is valid until a node is added. */
static inline struct node *walk_find(struct walk *walk, uint64_t address)
{
    return node_table_find(walk->nodes, address);
}

/* Returns about how much of the profiler's memory the walk takes. */
uint64_t walk_bytes(const struct walk *walk);

/*
 * Adds a NODE_UNREACHED node for an address that has none. At the limit on memory, it stops the scan and
 * returns NULL.
 */
struct node *walk_add(struct walk *walk, uint64_t address);

/*
 * Returns the walk's visitor, set up to charge referents and memory directly to this path, as those of a
 * root. It stays set up until the next call or the next drain.
 */
struct visitor *walk_from(struct walk *walk, uint32_t path);

/* Returns the path of the current object's attribute `name`, or its own path if that is NULL. */
uint32_t walk_path_of(struct walk *walk, const char *name);

/* Adds memory to a path and to the statistics, and returns how much of it is the process's own. */
uint64_t walk_charge(struct walk *walk, uint32_t path, struct range range);

/*
 * Reserves an object for this path, so that no other reference can claim it. Returns false if the object
 * already has a node or is misaligned, or at the limit on memory.
 */
bool walk_reserve(struct walk *walk, uint64_t object, uint32_t path, unsigned flags);

/* Queues an object that walk_reserve() has reserved. Call it at most once for each. */
void walk_release(struct walk *walk, uint64_t object);

/*
 * Traverses the queued objects and all that their ordinary references lead to, unless the scan stops first.
 */
void walk_drain(struct walk *walk);

/*
 * Like walk_drain(), but goes only as far as claiming the attributes of the values of global variables, and
 * enters no container. walk_resume() queues the objects at which it stopped.
 */
void walk_drain_shallow(struct walk *walk);
void walk_resume(struct walk *walk);

/*
 * Like walk_drain(), but then also claims and traverses the objects that only secondary references lead to.
 */
void walk_drain_all(struct walk *walk);
