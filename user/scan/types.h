/*
 * Tells live objects from garbage, and works out from each type where its instances keep references. The scan
 * cannot call tp_traverse in the target, so it uses the type's tp_members, its dict offset and a table of
 * known types instead. Call these functions from the thread that runs the scan.
 */
#pragma once

#include "python/dicts.h"
#include "scan/context.h"

/* Bits of tp_flags: Py_TPFLAGS_HEAPTYPE and Py_TPFLAGS_HAVE_GC. */
#define TYPE_IS_HEAP_TYPE (1UL << 9)
#define TYPE_HAS_GC (1UL << 14)

/*
 * The built-in or library type whose C layout an instance has. It selects the code that finds the instance's
 * items and buffers. A subclass has the shape of its base.
 */
enum shape {
    SHAPE_PLAIN, /* needs no such code */
    SHAPE_INT,
    SHAPE_STR,
    SHAPE_BYTEARRAY,
    SHAPE_ARRAY,
    SHAPE_STRING_IO,
    SHAPE_TUPLE,
    SHAPE_LIST,
    SHAPE_DICT,
    SHAPE_ORDERED_DICT,
    SHAPE_SET,
    SHAPE_DEQUE,
    SHAPE_QUEUE,
    SHAPE_LRU_CACHE,
    SHAPE_MODULE,
    SHAPE_TYPE,
    SHAPE_CELL,
    SHAPE_FUNCTION,
    SHAPE_CODE,
    SHAPE_FRAME,
    SHAPE_GENERATOR,
    SHAPE_NDARRAY,
    SHAPE_TENSOR,
    SHAPE_CAPSULE,
    SHAPE_CTYPES,
    SHAPE_MMAP,
    SHAPES
};

/* A word of an instance that may hold a reference. */
struct type_field {
    const char *name; /* the attribute's name, or NULL */
    uint32_t offset;  /* in bytes, from the start of the instance */
    uint16_t flags;   /* a set of enum reference_flag */
    bool is_declared; /* it is known to be a PyObject *; otherwise it may hold anything */
};

/* What the scan has read from a PyTypeObject. */
struct type {
    uint64_t address;
    const char *name;                        /* tp_name, interned; never NULL */
    uint64_t flags, basic_bytes, item_bytes; /* tp_flags, tp_basicsize and tp_itemsize */
    int64_t dict_offset;                     /* tp_dictoffset */
    uint32_t preheader_bytes; /* before each instance: the GC header and the managed pointers */
    enum shape shape;
    uint32_t shape_bytes; /* tp_basicsize of the base that gives the shape */
    bool has_word_items;  /* its items are words, each of which may be a reference */
    uint16_t item_flags;  /* the enum reference_flag of those references */
    bool has_descriptor;  /* it is a socket or a raw file, whose first field is its descriptor */
    bool is_polars_table; /* it is the Rust side of a DataFrame or Series of polars */
    uint32_t field_count;
    struct type_field *fields;
};

/*
 * Returns the type of the object at this address, or NULL if no live object is there. The context owns the
 * result.
 */
const struct type *type_of(struct scan_context *scan, uint64_t object);

/* Like type_of(), with stricter checks, for a word that may not be a pointer at all. */
const struct type *type_if_object(struct scan_context *scan, uint64_t word);

/* Returns whether the word points to a live object of this shape. */
static inline bool has_shape(struct scan_context *scan, uint64_t object, enum shape shape)
{
    const struct type *type = type_if_object(scan, object);
    return type && type->shape == shape;
}

/* Returns the entries of a dict, or none if the word does not point to a live dict. */
struct entries entries_if_dict(struct scan_context *scan, uint64_t dict);

/* Returns the text of a str, which the caller frees, or NULL if the word does not point to a live str. */
char *text_if_str(struct scan_context *scan, uint64_t str);

/*
 * Counts a gap for an object whose fields fail their checks. It reads the object again, and counts
 * GAP_CHANGED if it has been freed, or GAP_LAYOUT if it is still alive.
 */
void count_malformed(struct scan_context *scan, uint64_t object);

#define REFERENCES_IMMORTAL INT32_MAX

/*
 * Returns the object's reference count, or REFERENCES_IMMORTAL if it is immortal or its counting is deferred.
 * Returns 0 if the header is not that of a live object.
 */
uint32_t reference_count(struct scan_context *scan, uint64_t object);

/*
 * Returns the interned text of a str that is a valid identifier of at most NAME_BYTES_MAX characters, or a
 * short number. Returns NULL for any other str, and for anything that is not a str.
 */
const char *identifier_of(struct scan_context *scan, uint64_t str);
