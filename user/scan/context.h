/*
 * The state that all parts of one process's scan share, the functions that read the target through it, and
 * the visitor that receives each object's referents. Only the thread that runs the scan may use any of it,
 * except for struct scan_progress.
 */
#pragma once

#include "malloc/heaps.h"
#include "profile/holders.h"
#include "python/interpreter.h"

/* A longer name is truncated, and a longer dict key is not used as a name. */
#define NAME_BYTES_MAX 120

#define RECENT_ENTRIES 251

/* Shared between a scan and the thread that waits for it. */
struct scan_progress {
    _Atomic uint64_t objects;  /* traversed so far; the scan adds to it in batches */
    _Atomic bool is_cancelled; /* any thread may set it, and the scan then stops soon */
};

struct scan_context {
    struct interpreter python; /* a copy, with a `reader` that the context owns */
    const struct python_layout *layout;
    uint64_t header_bytes;  /* the size of a PyObject, whose last word is ob_type */
    uint64_t type_of_types; /* the address of PyType_Type */
    struct range statics;   /* the interpreter's .data and .bss, which include None and the built-in types */
    GArray *libraries;      /* of struct data_segment */
    struct heaps *heaps;
    char *const *source_roots;
    GStringChunk *texts; /* the strings of scan_intern() */

    /* Caches, each by an address in the target. */
    GHashTable *types;   /* struct type */
    GHashTable *names;   /* the result of identifier_of() for a str */
    GHashTable *codes;   /* struct scan_code */
    GHashTable *classes; /* struct native_class or NULL, by its vtable */
    /* Direct-mapped tables in front of the first two. */
    const struct type *recent_types[RECENT_ENTRIES];
    struct recent_name {
        uint64_t address;
        const char *name;
    } recent_names[RECENT_ENTRIES];

    struct scan_stats stats;
    struct scan_progress *progress;
    unsigned iterations; /* calls of scan_should_continue() */
    gint64 refreshed_us; /* the monotonic time at which that function last emptied the reader's cache */
    bool is_stopped;
};

/*
 * Returns a new context, which the caller frees with scan_context_free(). It copies `python`, and borrows
 * what that points to and the other arguments. `parent` and `main_arena` are as in struct scan_target.
 */
struct scan_context *scan_context_new(const struct interpreter *python, const struct process *parent,
                                      struct main_arena main_arena, char *const *source_roots,
                                      struct scan_progress *progress);
void scan_context_free(struct scan_context *scan);
DEFINE_SCOPED(scan_context)

/*
 * Returns false once the scan has stopped. Call it in each iteration of every long loop. From time to time it
 * empties the reader's cache, so that reads do not grow stale, and stops the scan if it was cancelled or if
 * the target has exited or is near its memory limit.
 */
bool scan_should_continue(struct scan_context *scan);

/* Stops the scan. Only the first reason is counted in the gaps. */
void scan_stop(struct scan_context *scan, enum gap reason);

/* Takes back what a second traversal of some objects has added to the statistics since `before`. */
void scan_forget_rereads(struct scan_context *scan, const struct scan_stats *before);

/* Returns the word at this address in the target, or 0 if it cannot be read. */
static inline uint64_t scan_word(struct scan_context *scan, uint64_t address)
{
    return mem_reader_word(scan->python.reader, address);
}

/*
 * Returns a word of an object, or 0 if it cannot be read. Index 0 is the first word after the PyObject
 * header.
 */
static inline uint64_t scan_field(struct scan_context *scan, uint64_t object, unsigned index)
{
    return scan_word(scan, object + scan->header_bytes + index * WORD);
}

/* Returns whether the address is among the interpreter's static variables, which are charged to no holder. */
static inline bool scan_is_static(const struct scan_context *scan, uint64_t address)
{
    return address >= scan->statics.start && address < scan->statics.end;
}

/*
 * Formats a name, makes it safe to print in a folded stack, shortens it to NAME_BYTES_MAX and interns it, so
 * that equal names have the same address. The context owns the result.
 */
const char *scan_intern(struct scan_context *scan, const char *format, ...) G_GNUC_PRINTF(2, 3);

/* Reads a C string from the target and interns it with scan_intern(). Returns NULL if it cannot be read. */
const char *scan_c_string(struct scan_context *scan, uint64_t address);

enum reference_flag {
    /*
     * The reference says little about who holds the referent, as with an instance's reference to its class.
     * The referent is charged to it only if no ordinary reference is found.
     */
    REFERENCE_IS_SECONDARY = 1,
    /* The word points to an object, but is not known to be a reference. The path shows [guessed]. */
    REFERENCE_IS_GUESSED = 2,
    /* The referent is a part of its referrer, such as its __dict__, so its type is left out of the path. */
    REFERENCE_IS_INNER = 4,
    /* The referent is a dict of attributes or variables, so its keys name its values in the path. */
    REFERENCE_HAS_NAMES = 8,
    /* The referent and all that it leads to are charged to the referrer's path, and do not extend it. */
    REFERENCE_IS_DETAIL = 16,
    /* The word may hold anything. If it does not point to an object, it is skipped without counting a gap. */
    REFERENCE_IS_UNCHECKED = 32,
    /* With REFERENCE_HAS_NAMES: the names are shown in the path, but are not holders of their own. */
    REFERENCE_HAS_MEMBERS = 64,
};

#define REFERENCE_GUESS (REFERENCE_IS_GUESSED | REFERENCE_IS_SECONDARY)
#define REFERENCE_NAMESPACE (REFERENCE_IS_INNER | REFERENCE_HAS_NAMES)

/* Where a variable or an attribute keeps its value. */
struct slot {
    uint64_t address;
    /* The slot is valid while the word at `guard_address`, such as its dict's ma_keys, equals `guard_value`.
     */
    uint64_t guard_address, guard_value;
};

/* Returns the object that a slot refers to at this moment, or 0 if it is empty or no longer valid. */
uint64_t slot_read(struct scan_context *scan, struct slot slot);

struct tensor;

/*
 * Receives the referents and the memory of one object, much as CPython's visitproc does from tp_traverse. A
 * `name` is the attribute or variable that holds the reference. It comes from scan_intern(), or is NULL.
 */
struct visitor {
    struct scan_context *scan;
    /* A referent. `flags` is a set of enum reference_flag. */
    void (*reference)(struct visitor *visitor, uint64_t object, const char *name, unsigned flags);
    /*
     * Memory that belongs to this object alone. The first call is for the object itself. A range that starts
     * at 0 gives only a size, for memory that is spread over many blocks.
     */
    void (*memory)(struct visitor *visitor, struct range range);
    /* Data that several arrays or tensors may share, and that must be counted only once. Returns whether it
     * is new. */
    bool (*buffer)(struct visitor *visitor, struct range range, const char *name);
    /* Memory of this object that sys.getsizeof leaves out. It may be NULL. */
    void (*overhead)(struct visitor *visitor, struct range range);

    /*
     * A word that may point to a block of native memory. `is_exact` says that it is a field of an extension
     * type, which cannot be stale and so may point anywhere inside its block. It may be NULL.
     */
    void (*pointer)(struct visitor *visitor, uint64_t word, bool is_exact);
    /* The fields of a table of polars. If it returns false, they go to `pointer`. It may be NULL. */
    bool (*polars_table)(struct visitor *visitor, struct range fields);
    /* The C++ side of a tensor, after its storage has been passed to `buffer`. It may be NULL. */
    void (*tensor)(struct visitor *visitor, const struct tensor *tensor, const char *name,
                   bool is_new_storage);

    /* These describe the reference during a call of `reference`, and are zeroed otherwise. */
    struct slot slot; /* of a variable or attribute */
    uint64_t key;     /* of a dict's value */
};

/* The `memory` and `buffer` of a visitor that wants only references. */
void ignore_memory(struct visitor *visitor, struct range range);
bool ignore_buffer(struct visitor *visitor, struct range range, const char *name);

/* Passes a referent to the visitor, unless it is NULL or a static object. */
static inline void visit_reference(struct visitor *visitor, uint64_t object, const char *name, unsigned flags)
{
    if (object && !scan_is_static(visitor->scan, object))
        visitor->reference(visitor, object, name, flags);
}

/* Like visit_reference(), for the value of a variable or attribute. */
static inline void visit_slot(struct visitor *visitor, struct slot slot, uint64_t object, const char *name,
                              unsigned flags)
{
    visitor->slot = slot;
    visit_reference(visitor, object, name, flags);
    visitor->slot.address = 0;
}

/* Returns a slot that is valid for as long as the word at `guard_address` keeps its present value. */
static inline struct slot guarded_slot(struct scan_context *scan, uint64_t address, uint64_t guard_address)
{
    return (struct slot){address, guard_address, scan_word(scan, guard_address)};
}

static inline void visit_overhead(struct visitor *visitor, struct range range)
{
    if (visitor->overhead && range.start && range.end > range.start)
        visitor->overhead(visitor, range);
}

static inline void visit_pointer(struct visitor *visitor, uint64_t word, bool is_exact)
{
    if (visitor->pointer && word && word % WORD == 0 && word < USER_ADDRESS_END)
        visitor->pointer(visitor, word, is_exact);
}

/* Like visit_reference(), for a word that may not be a pointer to an object. */
static inline void visit_word(struct visitor *visitor, uint64_t word, const char *name, unsigned flags)
{
    visit_reference(visitor, word, name, flags | REFERENCE_IS_UNCHECKED);
}

/*
 * Returns whether an array of this size can exist at this address in the target. If it cannot, its owner has
 * probably been freed or resized, and GAP_CHANGED is counted.
 */
bool scan_check_array(struct scan_context *scan, uint64_t start, uint64_t items, uint64_t item_bytes);

/*
 * Checks an array with scan_check_array() and returns the result. If the array passes, and is neither NULL
 * nor empty, it is passed to the visitor as the object's own memory.
 */
bool visit_memory(struct visitor *visitor, uint64_t start, uint64_t items, uint64_t item_bytes);
