#include "scan/traverse.h"

#include "scan/buffers.h"
#include "scan/containers.h"
#include "scan/frames.h"
#include "scan/tensors.h"

#define MODULE_STATE_BYTES_MAX (1 << 20)
/* From 3.12, the bits of an int's lv_tag below its count of digits. */
#define INT_FLAG_BITS 3

static uint64_t item_count(struct heap *heap, struct instance instance)
{
    int64_t count = (int64_t)heap_field(heap, instance.address, 0);
    if (instance.type->shape == SHAPE_INT && heap->layout->minor >= 12)
        return (uint64_t)count >> INT_FLAG_BITS;
    return count < 0 ? -(uint64_t)count : (uint64_t)count;
}

uint64_t instance_bytes(struct heap *heap, struct instance instance)
{
    const struct type *type = instance.type;
    switch (type->shape) {
    case SHAPE_STR:
        return str_bytes(heap, instance);
    case SHAPE_FRAME:
    case SHAPE_GENERATOR:
        return frame_owner_bytes(heap, instance);
    case SHAPE_TYPE:
        return heap_word(heap, instance.address + heap->layout->type_flags) & TYPE_IS_ON_HEAP
                   ? type->basic_bytes
                   : 0;
    default:
        return type->basic_bytes + (type->item_bytes ? type->item_bytes * item_count(heap, instance) : 0);
    }
}

const char *instance_label(struct heap *heap, struct instance instance)
{
    enum shape shape = instance.type->shape;
    if (shape == SHAPE_FRAME || shape == SHAPE_GENERATOR)
        return frame_owner_label(heap, instance);
    return shape == SHAPE_TENSOR ? tensor_label(heap, instance) : instance.type->name;
}

/* Its entries are found through its dict, in which they are all equally near. */
static void explore_lru_cache(struct visitor *visitor, struct instance cache)
{
    struct heap *heap = visitor->heap;
    for (uint64_t offset = heap->header_bytes; offset < cache.type->shape_bytes; offset += WORD) {
        uint64_t word = heap_word(heap, cache.address + offset);
        if ((int64_t)offset != cache.type->dict_offset && has_shape(heap, word, SHAPE_DICT)) {
            visit_reference(visitor, word, heap_text(heap, "cache"), 0);
            return;
        }
    }
}

static void explore_module(struct visitor *visitor, struct instance module)
{
    struct heap *heap = visitor->heap;
    const struct python_layout *layout = heap->layout;
    uint64_t state = heap_word(heap, module.address + layout->module_state);
    uint64_t sized = layout->module_definition == NO_FIELD
                         ? module.address
                         : heap_word(heap, module.address + layout->module_definition);
    uint64_t bytes = state ? heap_word(heap, sized + layout->module_state_bytes) : 0;
    for (uint64_t offset = 0; bytes <= MODULE_STATE_BYTES_MAX && offset + WORD <= bytes; offset += WORD)
        visit_word(visitor, heap_word(heap, state + offset), NULL, REFERENCE_GUESS);
}

static void (*const explorers[SHAPES])(struct visitor *, struct instance) = {
    [SHAPE_STR] = explore_str,           [SHAPE_BYTEARRAY] = explore_bytearray,
    [SHAPE_ARRAY] = explore_array,       [SHAPE_STRING_FILE] = explore_string_file,
    [SHAPE_TUPLE] = explore_tuple,       [SHAPE_LIST] = explore_list,
    [SHAPE_DICT] = explore_dict,         [SHAPE_ORDERED_DICT] = explore_dict,
    [SHAPE_SET] = explore_set,           [SHAPE_DEQUE] = explore_deque,
    [SHAPE_QUEUE] = explore_queue,       [SHAPE_LRU_CACHE] = explore_lru_cache,
    [SHAPE_MODULE] = explore_module,     [SHAPE_FUNCTION] = explore_closure,
    [SHAPE_FRAME] = explore_frame_owner, [SHAPE_GENERATOR] = explore_frame_owner,
    [SHAPE_NDARRAY] = explore_ndarray,   [SHAPE_TENSOR] = explore_tensor,
};

static void explore_fields(struct visitor *visitor, struct instance instance, uint64_t bytes)
{
    struct heap *heap = visitor->heap;
    const struct type *type = instance.type;
    /* A static type ends where one on the heap has only begun. */
    uint64_t end = type->shape == SHAPE_TYPE && !bytes ? heap->layout->type_dict_offset : UINT64_MAX;
    for (const struct field *field = type->fields; field < type->fields + type->field_count; field++) {
        /* The members of a struct sequence are its items, and some more. */
        if (field->offset >= end || (type->shape == SHAPE_TUPLE && field->offset < bytes))
            continue;
        uint64_t word = heap_word(heap, instance.address + field->offset);
        (field->is_declared ? visit_reference : visit_word)(visitor, word, field->name, field->traits);
    }
    for (uint64_t offset = type->basic_bytes; type->has_word_items && offset < bytes && heap_goes_on(heap);
         offset += WORD)
        visit_word(visitor, heap_word(heap, instance.address + offset), NULL, type->item_traits);
}

static void explore_attributes(struct visitor *visitor, struct instance instance, uint64_t bytes)
{
    struct heap *heap = visitor->heap;
    const struct type *type = instance.type;
    if (type->flags & TYPE_HAS_MANAGED_DICT) {
        struct attributes attributes = managed_attributes(&heap->python, instance.address, type->address);
        visit_reference(visitor, attributes.dict, NULL, REFERENCE_NAMESPACE);
        visit_entries(visitor, &attributes.entries, true);
        struct range values = {attributes.entries.values,
                               attributes.entries.values + attributes.entries.capacity * WORD};
        heap->facts.inline_bytes += (int64_t)reader_measure(heap->python.reader, values).own_bytes;
    } else if (type->dict_offset < 0) {
        uint64_t end = instance.address + ((bytes + WORD - 1) & -WORD);
        visit_word(visitor, heap_word(heap, end + type->dict_offset), NULL, REFERENCE_NAMESPACE);
    }
}

void instance_explore(struct visitor *visitor, struct instance instance)
{
    struct heap *heap = visitor->heap;
    const struct type *type = instance.type;
    uint64_t bytes = instance_bytes(heap, instance), before = bytes ? type->preheader_bytes : 0;
    if (!visit_memory(visitor, instance.address - before, MAX(before + bytes, bytes), 1))
        return;
    /* Before the fields, some of which lead to the same objects under no name. */
    if (explorers[type->shape])
        explorers[type->shape](visitor, instance);
    explore_fields(visitor, instance, bytes);
    explore_attributes(visitor, instance, bytes);
    if (type->flags & TYPE_IS_ON_HEAP)
        visit_reference(visitor, type->address, NULL, REFERENCE_IS_MINOR);
}
