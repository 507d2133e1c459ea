/*
 * Finds the class of a C++ object from the run-time type information that precedes its vtable. This needs no
 * symbols, so it works in stripped libraries. Call it from the thread that runs the scan.
 */
#pragma once

#include "scan/context.h"

/* The classes whose layouts the scan knows. A derived class has the kind of its base. */
enum class_kind {
    CLASS_OTHER,
    CLASS_SHARED_COUNT, /* the counts of a std::shared_ptr, which the object follows after make_shared */
    CLASS_TENSOR,
    CLASS_UNDEFINED_TENSOR,
    CLASS_STORAGE,
    CLASS_GRAPH_NODE,
    CLASS_GRAPH_LEAF, /* the node that adds up a weight's gradient */
    CLASS_ARROW_BUFFER,
    CLASS_ARROW_POOL_BUFFER, /* a buffer that owns its data */
};

/* The distance from the start of a CLASS_SHARED_COUNT to its object. */
#define SHARED_COUNT_BYTES 16

struct native_class {
    enum class_kind kind;
    bool is_derived; /* from the class that gives the kind */
    /* Such as "arrow::PoolBuffer", or "AddmmBackward0" for a node of a graph. It is interned. */
    const char *name;
};

/* Returns whether the address is that of a word in a mapped file, as a vtable's is. */
bool is_in_file(struct scan_context *scan, uint64_t address);

/* Returns the object's class, which the context owns, or NULL if no object with a vtable is there. */
const struct native_class *class_of(struct scan_context *scan, uint64_t object);

static inline bool has_class(struct scan_context *scan, uint64_t object, enum class_kind kind)
{
    const struct native_class *class = class_of(scan, object);
    return class && class->kind == kind;
}

static inline bool is_graph_class(const struct native_class *class)
{
    return class && (class->kind == CLASS_GRAPH_NODE || class->kind == CLASS_GRAPH_LEAF);
}
