#include "profile/stacks.h"

#include <string.h>

#include "base/arena.h"
#include "hash.h"

/*
 * After the table has grown, this many more sweeps are wanted, because a stack is still marked at the first
 * sweep after its last use.
 */
#define SWEEPS_AFTER_GROWTH 2

struct stack_table {
    uint32_t capacity, stacks_at_sweep, sweeps_pending;
    struct arena *arena;
    struct stack *free_list; /* swept stacks, linked through `caller` */
    GHashTable *frames;
    GHashTable *stacks;
};

static guint frame_hash(gconstpointer key)
{
    const struct frame *frame = key;
    return hash_mix(g_str_hash(frame->name), frame->line) ^ (frame->path ? g_str_hash(frame->path) : 0);
}

static gboolean frame_equal(gconstpointer left, gconstpointer right)
{
    const struct frame *a = left, *b = right;
    return a->line == b->line && a->is_native == b->is_native && g_str_equal(a->name, b->name) &&
           g_strcmp0(a->path, b->path) == 0;
}

static guint stack_hash(gconstpointer key)
{
    const struct stack *stack = key;
    return hash_mix(hash_mix((uintptr_t)stack->caller, 0), (uintptr_t)stack->frame);
}

static gboolean stack_equal(gconstpointer left, gconstpointer right)
{
    const struct stack *a = left, *b = right;
    return a->caller == b->caller && a->frame == b->frame;
}

static void frame_free(gpointer pointer)
{
    struct frame *frame = pointer;
    g_free((char *)frame->name);
    g_free((char *)frame->path);
    g_free((char *)frame->short_path);
    g_free(frame);
}

struct stack_table *stack_table_new(uint32_t capacity)
{
    struct stack_table *table = g_new(struct stack_table, 1);
    *table = (struct stack_table){
        .capacity = capacity,
        .arena = arena_new(),
        .frames = g_hash_table_new_full(frame_hash, frame_equal, frame_free, NULL),
        .stacks = g_hash_table_new(stack_hash, stack_equal),
    };
    return table;
}

void stack_table_free(struct stack_table *table)
{
    if (!table)
        return;
    g_hash_table_unref(table->stacks);
    g_hash_table_unref(table->frames);
    arena_free(table->arena);
    g_free(table);
}

const struct frame *stack_table_frame(struct stack_table *table, struct frame frame)
{
    struct frame *interned = g_hash_table_lookup(table->frames, &frame);
    if (interned || g_hash_table_size(table->frames) >= table->capacity)
        return interned;
    frame.name = g_strdup(frame.name);
    frame.path = g_strdup(frame.path);
    frame.short_path = g_strdup(frame.short_path);
    interned = g_memdup2(&frame, sizeof(frame));
    g_hash_table_add(table->frames, interned);
    return interned;
}

const struct frame *stack_table_label(struct stack_table *table, const char *label)
{
    return stack_table_frame(table, (struct frame){.name = label});
}

const struct stack *stack_table_push(struct stack_table *table, const struct stack *caller,
                                     const struct frame *frame)
{
    if (!frame)
        return NULL;
    struct stack stack = {caller, frame};
    struct stack *interned = g_hash_table_lookup(table->stacks, &stack);
    if (interned || g_hash_table_size(table->stacks) >= table->capacity)
        return interned;
    interned = table->free_list;
    if (interned)
        table->free_list = (struct stack *)interned->caller;
    else
        interned = arena_allocate(table->arena, sizeof(stack));
    *interned = stack;
    g_hash_table_add(table->stacks, interned);
    return interned;
}

struct marks {
    GHashTable *set;
};

struct marks *marks_new(void)
{
    return g_memdup2(&(struct marks){g_hash_table_new(NULL, NULL)}, sizeof(struct marks));
}

void marks_free(struct marks *marks)
{
    if (marks)
        g_hash_table_unref(marks->set);
    g_free(marks);
}

void mark(struct marks *marks, const void *thing)
{
    g_hash_table_add(marks->set, (gpointer)thing);
}

void mark_stack(struct marks *marks, const struct stack *stack)
{
    for (; stack && g_hash_table_add(marks->set, (gpointer)stack); stack = stack->caller)
        mark(marks, stack->frame);
}

bool is_marked(const struct marks *marks, const void *thing)
{
    return g_hash_table_contains(marks->set, thing);
}

static bool has_gained_much(const struct stack_table *table)
{
    return g_hash_table_size(table->stacks) - table->stacks_at_sweep > table->capacity / 16;
}

void stack_table_sweep(struct stack_table *table, const struct marks *marks)
{
    table->sweeps_pending = has_gained_much(table) ? SWEEPS_AFTER_GROWTH : MAX(table->sweeps_pending, 1) - 1;
    GHashTableIter iterator;
    g_hash_table_iter_init(&iterator, table->stacks);
    for (struct stack *stack; g_hash_table_iter_next(&iterator, (gpointer *)&stack, NULL);) {
        if (is_marked(marks, stack))
            continue;
        g_hash_table_iter_remove(&iterator);
        *stack = (struct stack){table->free_list, NULL};
        table->free_list = stack;
    }
    g_hash_table_iter_init(&iterator, table->frames);
    for (gpointer frame; g_hash_table_iter_next(&iterator, &frame, NULL);) {
        if (!is_marked(marks, frame))
            g_hash_table_iter_remove(&iterator);
    }
    table->stacks_at_sweep = g_hash_table_size(table->stacks);
}

bool stack_table_wants_sweep(const struct stack_table *table)
{
    return g_hash_table_size(table->stacks) > table->capacity / 2 &&
           (table->sweeps_pending || has_gained_much(table));
}

/*
 * Returns whether the frame is in generated code, such as a dataclass's __init__ or a numpy wrapper. Code
 * that was typed at a prompt has no file either, but the user wrote it.
 */
static bool is_generated(const struct frame *frame)
{
    return *frame->path == '<' && !g_str_equal(frame->path, "<stdin>") &&
           !strstr(frame->path, "python-input-");
}

/*
 * Returns whether the frame may be the program of `python -c`. multiprocessing starts its children that way
 * too, and those do not count.
 */
static bool may_be_command(const struct frame *frame, const struct frame *callee)
{
    return g_str_equal(frame->path, "<string>") &&
           !(callee && callee->path && g_str_has_prefix(callee->short_path, "multiprocessing/"));
}

const struct stack *python_stack(const struct stack *stack)
{
    while (stack && stack->frame->is_native)
        stack = stack->caller;
    return stack;
}

const struct frame *blamed_frame(const struct stack *stack)
{
    stack = python_stack(stack);
    const struct frame *command = NULL, *callee = NULL;
    for (const struct stack *outer = stack; outer; callee = outer->frame, outer = outer->caller) {
        const struct frame *frame = outer->frame;
        if (!frame->path || frame->in_library)
            continue;
        if (!is_generated(frame))
            return frame;
        command = !command && may_be_command(frame, callee) ? frame : command;
    }
    return command || !stack ? command : stack->frame;
}
