#include "collect/native/native_stacks.h"

#define STACK_NODES_MAX 1000000

struct native_stacks {
    struct stack_table *python_table, *table;
    uint64_t epoch; /* 1 plus the number of sweeps */
};

struct native_stacks *native_stacks_new(struct stack_table *python_stacks)
{
    struct native_stacks stacks = {python_stacks, stack_table_new(STACK_NODES_MAX), 1};
    return g_memdup2(&stacks, sizeof(stacks));
}

void native_stacks_free(struct native_stacks *stacks)
{
    if (stacks)
        stack_table_free(stacks->table);
    g_free(stacks);
}

/* Returns NULL if the table is full. */
static const struct frame *intern(const struct native_stacks *stacks, struct native_frame *frame)
{
    if (frame->interned_epoch != stacks->epoch) {
        frame->interned = stack_table_frame(stacks->table, frame->text);
        frame->interned_epoch = stacks->epoch;
    }
    return frame->interned;
}

static const struct stack *push_label(struct stack_table *table, const struct stack *stack, const char *label)
{
    return stack_table_push(table, stack, stack_table_frame(table, (struct frame){label, .is_native = true}));
}

const struct stack *native_stacks_extend(struct native_stacks *stacks, const struct stack *python,
                                         const struct native_trace *trace)
{
    const struct stack *stack = NULL;
    if (trace)
        stack = trace->is_cut ? push_label(stacks->table, python, NATIVE_FRAMES_CUT) : python;
    for (guint i = trace ? trace->frames->len : 0; stack && i > 0; i--)
        stack = stack_table_push(stacks->table, stack, intern(stacks, trace->frames->pdata[i - 1]));
    stack = stack ? stack : push_label(stacks->python_table, python, NATIVE_FRAMES_LOST);
    return stack ? stack : python;
}

void native_stacks_sweep(struct native_stacks *stacks, const struct marks *marks)
{
    stack_table_sweep(stacks->table, marks);
    stacks->epoch++;
}

bool native_stacks_want_sweep(const struct native_stacks *stacks)
{
    return stack_table_wants_sweep(stacks->table);
}
