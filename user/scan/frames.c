#include "scan/frames.h"

#include "python/objects.h"
#include "python/paths.h"

#define SLOTS_MAX 65536
/* From 3.14 a slot with both of its low bits set is a number. */
#define SLOT_NUMBER_TAG 3

static uint64_t tuple_length(struct heap *heap, uint64_t tuple)
{
    return has_shape(heap, tuple, SHAPE_TUPLE) ? MIN(heap_field(heap, tuple, 0), SLOTS_MAX) : 0;
}

/* For a tuple that has a length. */
static uint64_t tuple_item(struct heap *heap, uint64_t tuple, uint64_t index)
{
    const struct type *type = type_of(heap, tuple);
    return type ? heap_word(heap, tuple + type->shape_bytes + index * WORD) : 0;
}

static void append_names(struct heap *heap, GPtrArray *names, uint64_t code, unsigned field)
{
    uint64_t tuple = field == NO_FIELD ? 0 : heap_word(heap, code + field);
    for (uint64_t i = 0, length = tuple_length(heap, tuple); i < length; i++)
        g_ptr_array_add(names, (gpointer)name_in(heap, tuple_item(heap, tuple, i)));
}

static char *str_field(struct heap *heap, uint64_t field)
{
    uint64_t str = heap_word(heap, field);
    return has_shape(heap, str, SHAPE_STR) ? read_str(&heap->python, (struct object){.address = str}) : NULL;
}

static const struct code *code_at(struct heap *heap, uint64_t address)
{
    const struct python_layout *layout = heap->layout;
    struct code *code = g_hash_table_lookup(heap->codes, GSIZE_TO_POINTER(address));
    if (code || !has_shape(heap, address, SHAPE_CODE))
        return code;
    g_autofree char *name = str_field(heap, address + layout->frames.code_name);
    g_autofree char *path = str_field(heap, address + layout->frames.code_file);
    if (!name || !path)
        return NULL;
    g_autoptr(GPtrArray) names = g_ptr_array_new();
    append_names(heap, names, address, layout->code_variable_names);
    append_names(heap, names, address, layout->code_cell_names);
    append_names(heap, names, address, layout->code_free_names);
    code = g_malloc(sizeof(*code) + names->len * sizeof(char *));
    *code = (struct code){heap_text(heap, "%s", name),
                          .stack_slots =
                              MIN((uint32_t)heap_word(heap, address + layout->code_stack_size), SLOTS_MAX),
                          .variable_count = names->len};
    g_free(shorten_path(heap->source_roots, path, &code->in_library));
    for (guint i = 0; i < names->len; i++)
        code->variables[i] = names->pdata[i];
    g_hash_table_insert(heap->codes, GSIZE_TO_POINTER(address), code);
    return code;
}

static uint64_t slot_at(struct heap *heap, uint64_t address)
{
    uint64_t slot = heap_word(heap, address);
    return (slot & SLOT_NUMBER_TAG) == SLOT_NUMBER_TAG ? 0 : untagged(slot);
}

const struct code *code_of_frame(struct heap *heap, uint64_t frame)
{
    const struct frame_layout *layout = &heap->layout->frames;
    bool is_shim = layout->frame_owner != NO_FIELD &&
                   (uint8_t)heap_word(heap, frame + layout->frame_owner) >= FRAME_OWNER_C_STACK;
    return frame && !is_shim ? code_at(heap, slot_at(heap, frame + layout->frame_code)) : NULL;
}

uint64_t owner_of_frame(struct heap *heap, uint64_t frame)
{
    const struct python_layout *layout = heap->layout;
    if (layout->frames.frame_owner == NO_FIELD)
        return frame;
    return (uint8_t)heap_word(heap, frame + layout->frames.frame_owner) == FRAME_OWNER_GENERATOR
               ? frame - layout->generator_frame
               : 0;
}

struct range stack_of_frame(struct heap *heap, uint64_t frame)
{
    const struct code *code = code_of_frame(heap, frame);
    uint64_t start = code ? frame + heap->layout->frames.frame_locals + code->variable_count * WORD : 0;
    return (struct range){start, code ? start + code->stack_slots * WORD : 0};
}

/* Past the last slot that is in use. While a frame runs, it is outside the frame or out of date. */
static uint64_t stack_top(struct heap *heap, uint64_t frame, struct range stack)
{
    uint64_t top = heap_word(heap, frame + heap->layout->frame_stack_top);
    unsigned minor = heap->layout->minor;
    if (minor < 10 || minor > 13)
        return top;
    return (minor == 10 ? stack.start : frame + heap->layout->frames.frame_locals) + (int32_t)top * WORD;
}

void explore_frame(struct visitor *visitor, uint64_t frame, bool is_running)
{
    struct heap *heap = visitor->heap;
    const struct python_layout *layout = heap->layout;
    const struct code *code = code_of_frame(heap, frame);
    if (!code)
        return;
    uint64_t locals = frame + layout->frames.frame_locals;
    struct range stack = stack_of_frame(heap, frame);
    uint64_t top = is_running ? 0 : stack_top(heap, frame, stack);
    top = top >= locals && top <= stack.end ? top : stack.start;
    for (uint64_t i = 0; locals + i * WORD < top; i++)
        visit_word(visitor, slot_at(heap, locals + i * WORD),
                   i < code->variable_count ? code->variables[i] : NULL, 0);
    visit_word(visitor, heap_word(heap, frame + layout->frame_snapshot), heap_text(heap, "f_locals"),
               REFERENCE_NAMESPACE);
    /* Its function, its globals, and so on. */
    for (uint64_t offset = layout->frames.frame_owner == NO_FIELD ? heap->header_bytes : 0;
         offset < MIN(layout->frame_stack_top, layout->frames.frame_position); offset += WORD) {
        if (offset != layout->frame_snapshot)
            visit_word(visitor, slot_at(heap, frame + offset), NULL, REFERENCE_IS_MINOR);
    }
}

/* 0 if a generator has finished. */
static uint64_t frame_of(struct heap *heap, struct instance owner)
{
    const struct python_layout *layout = heap->layout;
    if (owner.type->shape == SHAPE_FRAME)
        return layout->frame_object_frame == NO_FIELD
                   ? owner.address
                   : heap_word(heap, owner.address + layout->frame_object_frame);
    if (layout->generator_state == NO_FIELD)
        return heap_word(heap, owner.address + layout->generator_frame);
    return (int8_t)heap_word(heap, owner.address + layout->generator_state) <= layout->generator_running
               ? owner.address + layout->generator_frame
               : 0;
}

const char *frame_owner_label(struct heap *heap, struct instance owner)
{
    const struct code *code = code_of_frame(heap, frame_of(heap, owner));
    return code ? heap_text(heap, "%s %s()", owner.type->name, code->name) : owner.type->name;
}

static bool has_frame_within(const struct python_layout *layout, struct instance owner, uint64_t frame)
{
    if (owner.type->shape == SHAPE_GENERATOR)
        return layout->generator_state != NO_FIELD;
    return layout->frame_object_frame == NO_FIELD || frame == owner.address + layout->frame_object_data;
}

uint64_t frame_owner_bytes(struct heap *heap, struct instance owner)
{
    uint64_t frame = frame_of(heap, owner), end = stack_of_frame(heap, frame).end;
    return end && has_frame_within(heap->layout, owner, frame) ? end - owner.address
                                                               : owner.type->basic_bytes;
}

void explore_frame_owner(struct visitor *visitor, struct instance owner)
{
    struct heap *heap = visitor->heap;
    const struct python_layout *layout = heap->layout;
    uint64_t frame = frame_of(heap, owner);
    bool is_generator = owner.type->shape == SHAPE_GENERATOR;
    if (has_frame_within(layout, owner, frame))
        explore_frame(visitor, frame,
                      is_generator && (int8_t)heap_word(heap, owner.address + layout->generator_state) ==
                                          layout->generator_running);
    else if (is_generator)
        visit_reference(visitor, frame, NULL, REFERENCE_IS_INNER);
}

/* The free variables are the last that its code names. */
void explore_closure(struct visitor *visitor, struct instance function)
{
    struct heap *heap = visitor->heap;
    uint64_t cells = heap_word(heap, function.address + heap->layout->function_closure),
             count = tuple_length(heap, cells);
    const struct code *code =
        count ? code_at(heap, heap_word(heap, function.address + heap->layout->function_code)) : NULL;
    for (uint64_t i = 0; code && count <= code->variable_count && i < count; i++)
        visit_reference(visitor, tuple_item(heap, cells, i),
                        code->variables[code->variable_count - count + i], 0);
}
