#include "scan/frames.h"

#include "python/paths.h"

#define SLOTS_MAX 65536
/* From 3.14, a slot whose two low bits are both set holds a tagged integer instead of a reference. */
#define SLOT_NUMBER_TAG 3

static uint64_t tuple_length(struct scan_context *scan, uint64_t tuple)
{
    return has_shape(scan, tuple, SHAPE_TUPLE) ? MIN(scan_field(scan, tuple, 0), SLOTS_MAX) : 0;
}

/* The index must be below tuple_length(). */
static uint64_t tuple_item(struct scan_context *scan, uint64_t tuple, uint64_t index)
{
    const struct type *type = type_of(scan, tuple);
    return type ? scan_word(scan, tuple + type->shape_bytes + index * WORD) : 0;
}

static void append_names(struct scan_context *scan, GPtrArray *names, uint64_t code, unsigned field)
{
    uint64_t tuple = field == NO_FIELD ? 0 : scan_word(scan, code + field);
    for (uint64_t i = 0, length = tuple_length(scan, tuple); i < length; i++)
        g_ptr_array_add(names, (gpointer)identifier_of(scan, tuple_item(scan, tuple, i)));
}

static char *str_field(struct scan_context *scan, uint64_t field)
{
    return text_if_str(scan, scan_word(scan, field));
}

static const struct scan_code *code_at(struct scan_context *scan, uint64_t address)
{
    const struct python_layout *layout = scan->layout;
    struct scan_code *code = g_hash_table_lookup(scan->codes, GSIZE_TO_POINTER(address));
    if (code || !has_shape(scan, address, SHAPE_CODE))
        return code;
    g_autofree char *name = str_field(scan, address + layout->frames.code_name);
    g_autofree char *path = str_field(scan, address + layout->frames.code_file);
    if (!name || !path)
        return NULL;
    g_autoptr(GPtrArray) names = g_ptr_array_new();
    append_names(scan, names, address, layout->code_variable_names);
    append_names(scan, names, address, layout->code_cell_names);
    append_names(scan, names, address, layout->code_free_names);
    code = g_malloc(sizeof(*code) + names->len * sizeof(char *));
    *code = (struct scan_code){
        scan_intern(scan, "%s", name),
        .stack_slots = MIN((uint32_t)scan_word(scan, address + layout->code_stack_size), SLOTS_MAX),
        .variable_count = names->len};
    g_free(shorten_path(scan->source_roots, path, &code->in_library));
    for (guint i = 0; i < names->len; i++)
        code->variables[i] = names->pdata[i];
    g_hash_table_insert(scan->codes, GSIZE_TO_POINTER(address), code);
    return code;
}

/* Returns the object that a slot of a frame refers to, or 0. */
static uint64_t slot_at(struct scan_context *scan, uint64_t address)
{
    uint64_t slot = scan_word(scan, address);
    return (slot & SLOT_NUMBER_TAG) == SLOT_NUMBER_TAG ? 0 : untagged(slot);
}

const struct scan_code *code_of_frame(struct scan_context *scan, uint64_t frame)
{
    const struct frame_layout *layout = &scan->layout->frames;
    bool is_entry_frame = layout->frame_owner != NO_FIELD &&
                          (uint8_t)scan_word(scan, frame + layout->frame_owner) >= FRAME_OWNER_C_STACK;
    return frame && !is_entry_frame ? code_at(scan, slot_at(scan, frame + layout->frame_code)) : NULL;
}

uint64_t owner_of_frame(struct scan_context *scan, uint64_t frame)
{
    const struct python_layout *layout = scan->layout;
    if (layout->frames.frame_owner == NO_FIELD)
        return frame;
    return (uint8_t)scan_word(scan, frame + layout->frames.frame_owner) == FRAME_OWNER_GENERATOR
               ? frame - layout->generator_frame
               : 0;
}

struct range stack_of_frame(struct scan_context *scan, uint64_t frame)
{
    const struct scan_code *code = code_of_frame(scan, frame);
    uint64_t start = code ? frame + scan->layout->frames.frame_locals + code->variable_count * WORD : 0;
    return (struct range){start, code ? start + code->stack_slots * WORD : 0};
}

/*
 * Returns the address after the last slot in use. The result is valid only for a frame that is not running: a
 * running frame's field is out of date, or gives an address outside the frame.
 */
static uint64_t stack_top(struct scan_context *scan, uint64_t frame, struct range stack)
{
    uint64_t top = scan_word(scan, frame + scan->layout->frame_stack_top);
    unsigned minor = scan->layout->minor;
    if (minor < 10 || minor > 13)
        return top;
    /* In 3.10 the field is the depth of the stack alone, and is -1 while the frame runs. */
    if (minor == 10)
        return stack.start + MAX((int32_t)top, 0) * WORD;
    return frame + scan->layout->frames.frame_locals + (int32_t)top * WORD;
}

void traverse_frame(struct visitor *visitor, uint64_t frame, bool is_running)
{
    struct scan_context *scan = visitor->scan;
    const struct python_layout *layout = scan->layout;
    const struct scan_code *code = code_of_frame(scan, frame);
    if (!code)
        return;
    uint64_t locals = frame + layout->frames.frame_locals;
    struct range stack = stack_of_frame(scan, frame);
    uint64_t top = is_running ? 0 : stack_top(scan, frame, stack);
    top = top >= locals && top <= stack.end ? top : stack.start;
    for (uint64_t i = 0; locals + i * WORD < top; i++)
        visit_slot(visitor, guarded_slot(scan, locals + i * WORD, frame + layout->frames.frame_code),
                   slot_at(scan, locals + i * WORD), i < code->variable_count ? code->variables[i] : NULL,
                   REFERENCE_IS_UNCHECKED);
    visit_word(visitor, scan_word(scan, frame + layout->frame_snapshot), scan_intern(scan, "f_locals"),
               REFERENCE_NAMESPACE);
    /* The frame's first fields refer to its function, its code, its globals and so on. */
    for (uint64_t offset = layout->frames.frame_owner == NO_FIELD ? scan->header_bytes : 0;
         offset < MIN(layout->frame_stack_top, layout->frames.frame_position); offset += WORD) {
        if (offset != layout->frame_snapshot)
            visit_word(visitor, slot_at(scan, frame + offset), NULL, REFERENCE_IS_SECONDARY);
    }
}

/* Returns the frame of a frame object or a generator, or 0 if the generator has finished. */
static uint64_t frame_of(struct scan_context *scan, struct instance owner)
{
    const struct python_layout *layout = scan->layout;
    if (owner.type->shape == SHAPE_FRAME)
        return layout->frame_object_frame == NO_FIELD
                   ? owner.address
                   : scan_word(scan, owner.address + layout->frame_object_frame);
    if (layout->generator_state == NO_FIELD)
        return scan_word(scan, owner.address + layout->generator_frame);
    return (int8_t)scan_word(scan, owner.address + layout->generator_state) <= layout->generator_running
               ? owner.address + layout->generator_frame
               : 0;
}

const char *frame_owner_label(struct scan_context *scan, struct instance owner)
{
    const struct scan_code *code = code_of_frame(scan, frame_of(scan, owner));
    return code ? scan_intern(scan, "%s %s()", owner.type->name, code->name) : owner.type->name;
}

/* Returns whether the frame is part of its owner's memory. */
static bool embeds_frame(const struct python_layout *layout, struct instance owner, uint64_t frame)
{
    if (owner.type->shape == SHAPE_GENERATOR)
        return layout->generator_state != NO_FIELD;
    return layout->frame_object_frame == NO_FIELD || frame == owner.address + layout->frame_object_data;
}

uint64_t frame_owner_bytes(struct scan_context *scan, struct instance owner)
{
    uint64_t frame = frame_of(scan, owner), end = stack_of_frame(scan, frame).end;
    return end && embeds_frame(scan->layout, owner, frame) ? end - owner.address : owner.type->basic_bytes;
}

void traverse_frame_owner(struct visitor *visitor, struct instance owner)
{
    struct scan_context *scan = visitor->scan;
    const struct python_layout *layout = scan->layout;
    uint64_t frame = frame_of(scan, owner);
    bool is_generator = owner.type->shape == SHAPE_GENERATOR;
    if (embeds_frame(layout, owner, frame))
        traverse_frame(visitor, frame,
                       is_generator && (int8_t)scan_word(scan, owner.address + layout->generator_state) ==
                                           layout->generator_running);
    else if (is_generator)
        visit_reference(visitor, frame, NULL, REFERENCE_IS_INNER);
}

/* The closure's cells match the free variables, which come last among the code's variables. */
void traverse_closure(struct visitor *visitor, struct instance function)
{
    struct scan_context *scan = visitor->scan;
    uint64_t cells = scan_word(scan, function.address + scan->layout->function_closure),
             count = tuple_length(scan, cells);
    const struct scan_code *code =
        count ? code_at(scan, scan_word(scan, function.address + scan->layout->function_code)) : NULL;
    for (uint64_t i = 0; code && count <= code->variable_count && i < count; i++)
        visit_reference(visitor, tuple_item(scan, cells, i),
                        code->variables[code->variable_count - count + i], 0);
}
