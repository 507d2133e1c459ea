#include "collect/native/stack_walk.h"

#include <string.h>

#define FRAMES_MAX 256

struct stack_walk {
    const struct native_event *event;
    const struct attach_plan *plan;
    struct code_map *map;
    const struct target_fs *fs;
    GPtrArray *frames;
    guint frames_within_interpreter; /* how many lie below the interpreter's outermost frame so far */
};

static const struct code_mapping *mapping_of(const struct stack_walk *walk, uint64_t address)
{
    const struct native_event *event = walk->event;
    return code_map_find(walk->map, address, event->native.unloads,
                         event->allocation.block.block.allocated_ns);
}

/* Returns whether the frame is a wrapper between the allocating code and the probed function. */
static bool is_allocator_wrapper(const struct native_frame *frame)
{
    const char *name = frame->text.name;
    return g_str_has_prefix(name, "operator new") ||
           (g_str_has_prefix(name, "c10::") && strstr(name, "CachingAllocator"));
}

/* Returns false if the trace is full. */
static bool add_frames(struct stack_walk *walk, const struct code_mapping *mapping, uint64_t address)
{
    const GPtrArray *frames = code_file_frames(mapping->file, address - mapping->bias, walk->fs);
    guint first = 0;
    for (guint i = 0; i < frames->len && !walk->frames->len; i++)
        first = is_allocator_wrapper(frames->pdata[i]) ? i + 1 : first;
    for (guint i = first; i < frames->len; i++) {
        if (walk->frames->len == FRAMES_MAX)
            return false;
        g_ptr_array_add(walk->frames, native_frame_ref(frames->pdata[i]));
    }
    return true;
}

/* Returns whether the walk reached the interpreter's evaluation loop, or the start of the thread. */
static bool unwind(struct stack_walk *walk)
{
    const struct native_stack *native = &walk->event->native;
    const struct attach_plan *plan = walk->plan;
    struct stack_copy stack = {{native->start, native->start + (uint64_t)native->pages * PAGE_BYTES},
                               walk->event->stack};
    struct frame_registers registers = {.known = DWARF_PRESERVED | 1ULL << DWARF_STACK_POINTER |
                                                 1ULL << DWARF_PROGRAM_COUNTER |
                                                 1ULL << DWARF_RETURN_ADDRESS};
    memcpy(registers.values, native->registers, sizeof(registers.values));
    enum cfi_step step = native->how == NATIVE_AT_ENTRY    ? cfi_step_from_entry(stack, &registers)
                         : native->how == NATIVE_AT_RETURN ? STEP_TO_CALLER
                                                           : STEP_TO_INTERRUPTED;
    /* The loop ends, because each step after the first raises the stack pointer and fails at the end of the
     * copy. */
    for (bool is_shown = native->how != NATIVE_WITHIN; step < STEP_AT_ROOT; is_shown = true) {
        /* A return address lies outside the calling function if the call is its last instruction. */
        uint64_t address = registers.values[DWARF_PROGRAM_COUNTER] - (step == STEP_TO_CALLER);
        if (native->has_python_frames && range_overlap(plan->loop, (struct range){address, address + 1}))
            return true;
        const struct code_mapping *mapping = mapping_of(walk, address);
        if (!mapping || !mapping->file || registers.values[DWARF_STACK_POINTER] > stack.range.end)
            return false;
        if (mapping->bias == plan->python.module->bias)
            walk->frames_within_interpreter = walk->frames->len;
        else if (is_shown && !add_frames(walk, mapping, address))
            return false;
        step = cfi_step(code_file_rule(mapping->file, address - mapping->bias), stack, &registers);
        if (native->interpreter_frame && registers.values[DWARF_STACK_POINTER] > native->interpreter_frame)
            return true;
    }
    /* Up to CPython 3.10 the loop is known only by its symbol, which does not cover its cold paths. If the
     * walk missed the loop, drop the frames above the interpreter. */
    if (step == STEP_AT_ROOT && native->has_python_frames)
        g_ptr_array_set_size(walk->frames, (gint)walk->frames_within_interpreter);
    return step == STEP_AT_ROOT;
}

struct native_trace walk_native_stack(const struct native_event *event, const struct attach_plan *plan,
                                      struct code_map *map, const struct target_fs *fs)
{
    struct stack_walk walk = {event, plan, map, fs,
                              .frames = g_ptr_array_new_with_free_func((GDestroyNotify)native_frame_free)};
    bool is_whole = unwind(&walk);
    return (struct native_trace){walk.frames, !is_whole};
}
