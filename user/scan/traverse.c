#include "scan/traverse.h"

#include "scan/buffers.h"
#include "scan/containers.h"
#include "scan/frames.h"
#include "scan/tensors.h"

#define MODULE_STATE_BYTES_MAX (1 << 20)
/* From 3.12, an int's lv_tag has this many bits of flags below its count of digits. */
#define INT_FLAG_BITS 3

/* Returns the absolute value of ob_size, or an int's count of digits. */
static uint64_t item_count(struct scan_context *scan, struct instance instance)
{
    int64_t count = (int64_t)scan_field(scan, instance.address, 0);
    if (instance.type->shape == SHAPE_INT && scan->layout->minor >= 12)
        return (uint64_t)count >> INT_FLAG_BITS;
    return count < 0 ? -(uint64_t)count : (uint64_t)count;
}

uint64_t instance_bytes(struct scan_context *scan, struct instance instance)
{
    const struct type *type = instance.type;
    switch (type->shape) {
    case SHAPE_STR:
        return str_bytes(scan, instance);
    case SHAPE_FRAME:
    case SHAPE_GENERATOR:
        return frame_owner_bytes(scan, instance);
    case SHAPE_TYPE:
        return scan_word(scan, instance.address + scan->layout->type_flags) & TYPE_IS_HEAP_TYPE
                   ? type->basic_bytes
                   : 0;
    default:
        return type->basic_bytes + (type->item_bytes ? type->item_bytes * item_count(scan, instance) : 0);
    }
}

const char *instance_label(struct scan_context *scan, struct instance instance)
{
    enum shape shape = instance.type->shape;
    if (shape == SHAPE_FRAME || shape == SHAPE_GENERATOR)
        return frame_owner_label(scan, instance);
    return shape == SHAPE_TENSOR ? tensor_label(scan, instance) : instance.type->name;
}

/*
 * Visits the dict that holds the cache's entries. All entries are at the same depth there, so they share one
 * path, which they would not along the cache's linked list.
 */
static void traverse_lru_cache(struct visitor *visitor, struct instance cache)
{
    struct scan_context *scan = visitor->scan;
    for (uint64_t offset = scan->header_bytes; offset < cache.type->shape_bytes; offset += WORD) {
        uint64_t word = scan_word(scan, cache.address + offset);
        if ((int64_t)offset != cache.type->dict_offset && has_shape(scan, word, SHAPE_DICT)) {
            visit_reference(visitor, word, scan_intern(scan, "cache"), 0);
            return;
        }
    }
}

/* Visits the C state of an extension module. Its layout is not known, so every word is a guess. */
static void traverse_module(struct visitor *visitor, struct instance module)
{
    struct scan_context *scan = visitor->scan;
    const struct python_layout *layout = scan->layout;
    uint64_t state = scan_word(scan, module.address + layout->module_state);
    uint64_t size_owner = layout->module_definition == NO_FIELD
                              ? module.address
                              : scan_word(scan, module.address + layout->module_definition);
    uint64_t bytes = state ? scan_word(scan, size_owner + layout->module_state_bytes) : 0;
    for (uint64_t offset = 0; bytes <= MODULE_STATE_BYTES_MAX && offset + WORD <= bytes; offset += WORD)
        visit_word(visitor, scan_word(scan, state + offset), NULL, REFERENCE_GUESS);
    visit_pointer(visitor, state, false);
}

/* A capsule has a pointer, a name and a context. */
static void traverse_capsule(struct visitor *visitor, struct instance capsule)
{
    visit_pointer(visitor, scan_field(visitor->scan, capsule.address, 0), true);
    visit_pointer(visitor, scan_field(visitor->scan, capsule.address, 2), false);
}

static void (*const traverse_by_shape[SHAPES])(struct visitor *, struct instance) = {
    [SHAPE_STR] = traverse_str,           [SHAPE_BYTEARRAY] = traverse_bytearray,
    [SHAPE_ARRAY] = traverse_array,       [SHAPE_STRING_IO] = traverse_string_io,
    [SHAPE_TUPLE] = traverse_tuple,       [SHAPE_LIST] = traverse_list,
    [SHAPE_DICT] = traverse_dict,         [SHAPE_ORDERED_DICT] = traverse_dict,
    [SHAPE_SET] = traverse_set,           [SHAPE_DEQUE] = traverse_deque,
    [SHAPE_QUEUE] = traverse_queue,       [SHAPE_LRU_CACHE] = traverse_lru_cache,
    [SHAPE_MODULE] = traverse_module,     [SHAPE_FUNCTION] = traverse_closure,
    [SHAPE_FRAME] = traverse_frame_owner, [SHAPE_GENERATOR] = traverse_frame_owner,
    [SHAPE_NDARRAY] = traverse_ndarray,   [SHAPE_TENSOR] = traverse_tensor,
    [SHAPE_CAPSULE] = traverse_capsule,   [SHAPE_CTYPES] = traverse_ctypes,
    [SHAPE_MMAP] = traverse_mmap,
};

static void traverse_fields(struct visitor *visitor, struct instance instance, uint64_t bytes)
{
    struct scan_context *scan = visitor->scan;
    const struct type *type = instance.type;
    /*
     * A static type has a size of 0 here. It is a PyTypeObject, without the further fields of a
     * PyHeapTypeObject.
     */
    uint64_t end = type->shape == SHAPE_TYPE && !bytes ? scan->layout->type_dict_offset : UINT64_MAX;
    bool is_followed = type->is_polars_table && visitor->polars_table &&
                       visitor->polars_table(visitor, (struct range){instance.address + scan->header_bytes,
                                                                     instance.address + type->basic_bytes});
    for (const struct type_field *field = type->fields; field < type->fields + type->field_count; field++) {
        /*
         * A struct sequence declares its items as members, and traverse_tuple() has visited those. Only its
         * hidden fields, which follow the items, are left.
         */
        if (field->offset >= end || (type->shape == SHAPE_TUPLE && field->offset < bytes))
            continue;
        /* A class's flags can equal an address in the heap of a program that is not position-independent. */
        if (type->shape == SHAPE_TYPE && field->offset == scan->layout->type_flags)
            continue;
        uint64_t word = scan_word(scan, instance.address + field->offset);
        struct slot slot = {instance.address + field->offset, instance.address + scan->header_bytes - WORD,
                            type->address};
        visit_slot(visitor, slot, word, field->name,
                   field->flags | (field->is_declared ? 0 : REFERENCE_IS_UNCHECKED));
        if (!is_followed &&
            (field->flags & REFERENCE_IS_GUESSED || (type->shape == SHAPE_TYPE && !field->is_declared)))
            visit_pointer(visitor, word, type->shape != SHAPE_TYPE);
    }
    for (uint64_t offset = type->basic_bytes;
         type->has_word_items && offset < bytes && scan_should_continue(scan); offset += WORD)
        visit_word(visitor, scan_word(scan, instance.address + offset), NULL, type->item_flags);
}

/*
 * Visits a managed dict or its values, or a dict whose negative tp_dictoffset counts from the end of the
 * object. A dict at a positive offset is among the type's fields.
 */
static void traverse_attributes(struct visitor *visitor, struct instance instance, uint64_t bytes)
{
    struct scan_context *scan = visitor->scan;
    const struct type *type = instance.type;
    if (type->flags & TYPE_HAS_MANAGED_DICT) {
        struct attributes attributes = managed_attributes(&scan->python, instance.address, type->address);
        visit_reference(visitor, attributes.dict, NULL, REFERENCE_NAMESPACE);
        visit_entries(visitor, &attributes.entries, true, instance.address + scan->header_bytes - WORD);
        struct range values = {attributes.entries.values,
                               attributes.entries.values + attributes.entries.capacity * WORD};
        scan->stats.inline_bytes += (int64_t)mem_reader_measure(scan->python.reader, values).own_bytes;
        visit_overhead(visitor, values);
    } else if (type->dict_offset < 0) {
        uint64_t end = instance.address + ((bytes + WORD - 1) & -WORD);
        visit_word(visitor, scan_word(scan, end + type->dict_offset), NULL, REFERENCE_NAMESPACE);
    }
}

bool traverse_instance(struct visitor *visitor, struct instance instance)
{
    struct scan_context *scan = visitor->scan;
    const struct type *type = instance.type;
    uint64_t bytes = instance_bytes(scan, instance), before = bytes ? type->preheader_bytes : 0;
    if (!visit_memory(visitor, instance.address - before, MAX(before + bytes, bytes), 1))
        return false;
    /* This comes before the fields, because some of those lead to the same referents without a name. */
    if (traverse_by_shape[type->shape])
        traverse_by_shape[type->shape](visitor, instance);
    traverse_fields(visitor, instance, bytes);
    traverse_attributes(visitor, instance, bytes);
    if (type->flags & TYPE_IS_HEAP_TYPE)
        visit_reference(visitor, type->address, NULL, REFERENCE_IS_SECONDARY);
    return true;
}
