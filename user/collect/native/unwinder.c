#include "collect/native/unwinder.h"

#include <string.h>

#define STACK_NODES_MAX 1000000
#define FRAMES_MAX 256

struct unwinder {
    struct stack_table *python_stacks, *stacks;
    struct code_files *files;
};

struct unwinder *unwinder_new(struct stack_table *python_stacks)
{
    struct stack_table *stacks = stack_table_new(STACK_NODES_MAX);
    struct unwinder unwinder = {python_stacks, stacks, code_files_new(stacks)};
    return g_memdup2(&unwinder, sizeof(unwinder));
}

void unwinder_free(struct unwinder *unwinder)
{
    if (!unwinder)
        return;
    code_files_free(unwinder->files);
    stack_table_free(unwinder->stacks);
    g_free(unwinder);
}

struct code_map *unwinder_map(struct unwinder *unwinder, const struct process *process,
                              const volatile uint32_t *unloads)
{
    return code_map_new(unwinder->files, process, unloads);
}

struct unwinding {
    const struct native_event *event;
    const struct image *image;
    struct code_map *map;
    const struct frame *frames[FRAMES_MAX]; /* the innermost first */
    unsigned count;
    unsigned count_within_interpreter; /* up to its outermost frame so far */
};

static const struct code_stretch *stretch_of(const struct unwinding *unwinding, uint64_t address)
{
    const struct native_event *event = unwinding->event;
    return code_map_find(unwinding->map, address, event->native.unloads,
                         event->allocation.block.block.allocated_ns);
}

/* What lies between the caller and the function that is probed. */
static bool is_allocators_own(const struct frame *frame)
{
    return frame && (g_str_has_prefix(frame->name, "operator new") ||
                     (g_str_has_prefix(frame->name, "c10::") && strstr(frame->name, "CachingAllocator")));
}

/* Returns whether there was room. */
static bool add_frames(struct unwinding *unwinding, const struct code_stretch *stretch, uint64_t address)
{
    const GPtrArray *frames = code_file_frames(stretch->file, address - stretch->bias, unwinding->image->fs);
    guint first = 0;
    for (guint i = 0; i < frames->len && !unwinding->count; i++)
        first = is_allocators_own(frames->pdata[i]) ? i + 1 : first;
    for (guint i = first; i < frames->len; i++) {
        if (unwinding->count == FRAMES_MAX)
            return false;
        unwinding->frames[unwinding->count++] = frames->pdata[i];
    }
    return true;
}

/* Returns whether it got to the interpreter's loop, or to the start of the thread. */
static bool unwind(struct unwinding *unwinding)
{
    const struct native_stack *native = &unwinding->event->native;
    const struct attach_plan *plan = unwinding->image->plan;
    struct stack_copy stack = {{native->start, native->start + (uint64_t)native->pages * PAGE_BYTES},
                               unwinding->event->stack};
    struct frame_registers registers = {.known = DWARF_PRESERVED | 1U << DWARF_STACK_POINTER |
                                                 1U << DWARF_PROGRAM_COUNTER};
    memcpy(registers.values, native->registers, sizeof(registers.values));
    enum cfi_step step = native->how == NATIVE_AT_ENTRY    ? cfi_step_from_entry(stack, &registers)
                         : native->how == NATIVE_AT_RETURN ? STEP_TO_CALLER
                                                           : STEP_TO_INTERRUPTED;
    /* Each step raises the stack pointer, and fails at the end of the copy. */
    for (bool is_shown = native->how != NATIVE_WITHIN; step < STEP_AT_ROOT; is_shown = true) {
        /* A call can be its function's last instruction. */
        uint64_t address = registers.values[DWARF_PROGRAM_COUNTER] - (step == STEP_TO_CALLER);
        if (native->has_python_frames && range_overlap(plan->loop, (struct range){address, address + 1}))
            return true;
        const struct code_stretch *stretch = stretch_of(unwinding, address);
        if (!stretch || !stretch->file || registers.values[DWARF_STACK_POINTER] > stack.range.end)
            return false;
        if (stretch->bias == plan->python.module->bias)
            unwinding->count_within_interpreter = unwinding->count;
        else if (is_shown && !add_frames(unwinding, stretch, address))
            return false;
        step = cfi_step(code_file_rule(stretch->file, address - stretch->bias), stack, &registers);
        if (native->interpreter_frame && registers.values[DWARF_STACK_POINTER] > native->interpreter_frame)
            return true;
    }
    /* Up to 3.10 the loop is known only by its symbol, which does not cover its rarest paths. */
    if (step == STEP_AT_ROOT && native->has_python_frames)
        unwinding->count = unwinding->count_within_interpreter;
    return step == STEP_AT_ROOT;
}

static const struct stack *marked(struct stack_table *table, const struct stack *stack, const char *mark)
{
    return stack_table_push(table, stack, stack_table_frame(table, (struct frame){mark, .is_native = true}));
}

const struct stack *unwinder_extend(struct unwinder *unwinder, const struct stack *python,
                                    const struct native_event *event, const struct image *image,
                                    struct code_map *map)
{
    struct unwinding unwinding = {event, image, .map = map};
    const struct stack *stack = NULL;
    if (event && image->plan)
        stack = unwind(&unwinding) ? python : marked(unwinder->stacks, python, NATIVE_FRAMES_CUT);
    while (stack && unwinding.count)
        stack = stack_table_push(unwinder->stacks, stack, unwinding.frames[--unwinding.count]);
    stack = stack ? stack : marked(unwinder->python_stacks, python, NATIVE_FRAMES_LOST);
    return stack ? stack : python;
}

void unwinder_sweep(struct unwinder *unwinder, struct marks *marks)
{
    code_files_mark(unwinder->files, marks);
    stack_table_sweep(unwinder->stacks, marks);
}

bool unwinder_wants_sweep(const struct unwinder *unwinder)
{
    return stack_table_wants_sweep(unwinder->stacks);
}
