/* Tells objects from garbage, and learns from each type where its instances have references. */
#pragma once

#include "scan/context.h"

#define TYPE_IS_ON_HEAP (1UL << 9)
#define TYPE_IS_COLLECTED (1UL << 14)

/* What an instance has besides its fields. A subclass has its base's. */
enum shape {
    SHAPE_PLAIN,
    SHAPE_INT,
    SHAPE_STR,
    SHAPE_BYTEARRAY,
    SHAPE_ARRAY,
    SHAPE_STRING_FILE,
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
    SHAPES
};

struct type_field {
    const char *name; /* NULL if it has none */
    uint32_t offset;
    uint16_t flags;
    bool is_declared; /* or else it may hold anything */
};

struct type {
    uint64_t address;
    const char *name;
    uint64_t flags, basic_bytes, item_bytes;
    int64_t dict_offset;
    uint32_t preheader_bytes;
    enum shape shape;
    uint32_t shape_bytes; /* the basic size of the base that has the shape */
    bool has_word_items;  /* that may be references, with these traits */
    uint16_t item_flags;
    uint32_t field_count;
    struct type_field *fields;
};

/* NULL unless there is a live object. */
const struct type *type_of(struct scan_context *scan, uint64_t object);

/* The same, with more care, for a word that need not be a pointer at all. */
const struct type *type_if_object(struct scan_context *scan, uint64_t word);

static inline bool has_shape(struct scan_context *scan, uint64_t object, enum shape shape)
{
    const struct type *type = type_if_object(scan, object);
    return type && type->shape == shape;
}

/* Counts an object whose insides make no sense, which may be because it has just been freed. */
void note_strange(struct scan_context *scan, uint64_t object);

#define REFERENCES_IMMORTAL INT32_MAX

/* 0 if it is dead. */
uint32_t reference_count(struct scan_context *scan, uint64_t object);

/* The text of a str that could name a variable, as scan_text has it; else NULL. */
const char *name_in(struct scan_context *scan, uint64_t str);
