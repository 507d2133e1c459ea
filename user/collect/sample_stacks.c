#include "collect/sample_stacks.h"

#include "collect/native/backlog.h"
#include "collect/native/native_stacks.h"
#include "collect/stack_ids.h"
#include "python/symbolizer.h"

#define STACK_NODES_MAX 500000
/*
 * No stack event is smaller than this. A generation of ids is larger than the number of stack events that can
 * be waiting, so no waiting event names an id from two generations ago.
 */
#define STACK_EVENT_BYTES_MIN 64

struct sample_stacks {
    struct bpf_handle *bpf;
    struct linecache *linecache;
    bool split_threads;
    struct stack_table *table;
    struct stack_ids *ids;
    struct native_stacks *native; /* NULL without --native */
    GPtrArray *labels;
    const struct stack *lost;
    uint64_t samples_with_gaps, samples_without_stack;
};

struct sample_stacks *sample_stacks_new(struct bpf_handle *bpf, struct linecache *linecache,
                                        struct bpf_settings settings)
{
    uint32_t waiting_bytes_max =
        bpf_handle_ring_bytes(bpf) + (settings.unwinds ? BACKLOG_EVENT_BYTES_MAX : 0);
    struct sample_stacks *stacks = g_new(struct sample_stacks, 1);
    *stacks = (struct sample_stacks){bpf, linecache, settings.split_threads, stack_table_new(STACK_NODES_MAX),
                                     .ids = stack_ids_new(waiting_bytes_max / STACK_EVENT_BYTES_MIN)};
    stacks->native = settings.unwinds ? native_stacks_new(stacks->table) : NULL;
    stacks->labels = g_ptr_array_new();
    stacks->lost = sample_stacks_label(stacks, STACK_LOST);
    return stacks;
}

void sample_stacks_free(struct sample_stacks *stacks)
{
    if (!stacks)
        return;
    g_ptr_array_unref(stacks->labels);
    native_stacks_free(stacks->native);
    stack_ids_free(stacks->ids);
    stack_table_free(stacks->table);
    g_free(stacks);
}

void sample_stacks_open(struct sample_stacks *stacks, struct image_accounts *accounts)
{
    const struct image *image = accounts->image;
    accounts->symbolizer =
        symbolizer_new(&image->python, image->source_roots, stacks->table, stacks->split_threads);
}

void sample_stacks_close(struct image_accounts *accounts)
{
    g_clear_pointer(&accounts->symbolizer, symbolizer_free);
}

void sample_stacks_learn(struct sample_stacks *stacks, struct image_accounts *accounts,
                         const struct stack_event *event)
{
    struct known_stack known = {.id = event->head.value};
    known.stack = symbolizer_resolve(accounts->symbolizer, event, &known.has_gaps);
    linecache_request(stacks->linecache, blamed_frame(known.stack), accounts->image);
    if (stack_ids_add(stacks->ids, known))
        bpf_handle_reset_ids(stacks->bpf);
}

void sample_stacks_learn_code(struct sample_stacks *stacks, struct image_accounts *accounts,
                              const struct code_event *event)
{
    /* What the symbolizer read from the process is only right if the code object was still alive by then. */
    if (accounts->image->plan && symbolizer_learn_code(accounts->symbolizer, event) &&
        !bpf_handle_code_is_alive(stacks->bpf, &event->code))
        symbolizer_forget_code(accounts->symbolizer, event->code.head.value);
}

const struct stack *sample_stacks_label(struct sample_stacks *stacks, const char *label)
{
    const struct stack *stack =
        stack_table_push(stacks->table, NULL, stack_table_label(stacks->table, label));
    g_ptr_array_add(stacks->labels, (gpointer)stack);
    return stack;
}

struct stack_table *sample_stacks_table(const struct sample_stacks *stacks)
{
    return stacks->table;
}

const struct stack *sample_stacks_lost(const struct sample_stacks *stacks)
{
    return stacks->lost;
}

const struct stack *sample_stacks_find(struct sample_stacks *stacks, uint64_t id)
{
    const struct known_stack *known = stack_ids_find(stacks->ids, id);
    const struct stack *stack = known ? known->stack : NULL;
    stacks->samples_with_gaps += stack && known->has_gaps;
    stacks->samples_without_stack += !stack;
    return stack ? stack : stacks->lost;
}

const struct stack *sample_stacks_of_block(struct sample_stacks *stacks, uint64_t id,
                                           const struct native_trace *native)
{
    const struct stack *stack = sample_stacks_find(stacks, id);
    return stacks->native ? native_stacks_extend(stacks->native, stack, native) : stack;
}

void sample_stacks_count_losses(const struct sample_stacks *stacks, struct totals *totals)
{
    totals->losses[LOSS_FRAMES] = stacks->samples_with_gaps;
    totals->losses[LOSS_STACKS] = stacks->samples_without_stack;
}

void sample_stacks_sweep(struct sample_stacks *stacks, struct marks *marks)
{
    bpf_handle_reset_ids(stacks->bpf);
    stack_ids_gc(stacks->ids, marks);
    for (guint i = 0; i < stacks->labels->len; i++)
        mark_stack(marks, stacks->labels->pdata[i]);
    linecache_gc(stacks->linecache, marks);
    if (stacks->native)
        native_stacks_sweep(stacks->native, marks);
    stack_table_sweep(stacks->table, marks);
}

bool sample_stacks_want_sweep(const struct sample_stacks *stacks)
{
    return stack_table_wants_sweep(stacks->table) ||
           (stacks->native && native_stacks_want_sweep(stacks->native));
}
