#include "capture/recorder.h"

#include "capture/stack_ids.h"
#include "profile/weight.h"
#include "python/pools.h"
#include "python/symbolizer.h"

#define STACK_NODES_MAX 500000
/* More than the ring can hold, so that no event in it names an id that is two generations old. */
#define STACK_IDS_PER_GENERATION (1U << 18)
#define NEW_POOLS_PER_POLL 64

/* What is known about one image. */
struct books {
    const struct image *image;
    struct symbolizer *symbolizer;
    struct holdings *blocks, *pools;
    bool is_running; /* as of the start of an audit */
};

struct recorder {
    struct kernel *kernel;
    struct kernel_settings settings;
    struct stack_table *stacks;
    struct stack_ids *stack_ids;
    const struct stack *lost_stack;
    struct ledger *ledger;
    GPtrArray *books;
    uint32_t pool_thinning;
    uint32_t pools_at_last_poll;
    bool wants_audit;
    uint64_t samples, samples_with_gaps, samples_without_stack;
};

static void books_free(gpointer pointer)
{
    struct books *books = pointer;
    holdings_free(books->pools);
    holdings_free(books->blocks);
    symbolizer_free(books->symbolizer);
    g_free(books);
}

struct recorder *recorder_new(struct kernel *kernel, struct kernel_settings settings)
{
    struct recorder *recorder = g_new(struct recorder, 1);
    struct stack_table *stacks = stack_table_new(STACK_NODES_MAX);
    *recorder = (struct recorder){
        .kernel = kernel,
        .settings = settings,
        .stacks = stacks,
        .stack_ids = stack_ids_new(STACK_IDS_PER_GENERATION),
        .lost_stack = stack_table_push(stacks, NULL, stack_table_label(stacks, "[stack lost]")),
        .ledger = ledger_new(),
        .books = g_ptr_array_new_with_free_func(books_free),
        .pool_thinning = pools_first_thinning(settings.sample_interval),
    };
    kernel_set_pool_thinning(kernel, recorder->pool_thinning);
    return recorder;
}

void recorder_free(struct recorder *recorder)
{
    if (!recorder)
        return;
    g_ptr_array_unref(recorder->books);
    ledger_free(recorder->ledger);
    stack_ids_free(recorder->stack_ids);
    stack_table_free(recorder->stacks);
    g_free(recorder);
}

static struct books *books_of(const struct recorder *recorder, uint32_t image)
{
    for (guint i = 0; i < recorder->books->len; i++) {
        struct books *books = recorder->books->pdata[i];
        if (books->image->number == image)
            return books;
    }
    return NULL;
}

void recorder_add_image(struct recorder *recorder, const struct image *image)
{
    struct books books = {
        .image = image,
        .symbolizer = symbolizer_new(&image->python, recorder->stacks, recorder->settings.split_threads),
        .blocks = holdings_new(recorder->ledger),
        .pools = holdings_new(recorder->ledger),
    };
    g_ptr_array_add(recorder->books, g_memdup2(&books, sizeof(books)));
}

void recorder_remove_image(struct recorder *recorder, const struct image *image)
{
    g_ptr_array_remove(recorder->books, books_of(recorder, image->number));
    recorder->wants_audit = true;
}

static struct account *account_for_sample(struct recorder *recorder, uint64_t stack_id, enum kind kind)
{
    const struct known_stack *known = stack_ids_find(recorder->stack_ids, stack_id);
    const struct stack *stack = known ? known->stack : NULL;
    recorder->samples++;
    recorder->samples_with_gaps += stack && known->has_gaps;
    recorder->samples_without_stack += !stack;
    return ledger_account(recorder->ledger, stack ? stack : recorder->lost_stack, kind);
}

static struct holding *hold_block(struct recorder *recorder, struct books *books, uint64_t address,
                                  const struct block_record *record)
{
    struct holding *block = holdings_find(books->blocks, address, record->born_ns);
    if (block)
        return block;
    block = holdings_add(books->blocks, address, record->born_ns,
                         account_for_sample(recorder, record->stack, KIND_MALLOC));
    holdings_resize(books->blocks, block, sample_weight(record->size, recorder->settings.sample_interval));
    return block;
}

/* NULL if the pool is not followed. */
static struct holding *hold_pool(struct recorder *recorder, struct books *books, uint64_t address,
                                 const struct pool_record *record)
{
    if (!pool_is_followed(address, recorder->pool_thinning))
        return NULL;
    struct holding *pool = holdings_find(books->pools, address, record->born_ns);
    if (!pool) {
        pool = holdings_add(books->pools, address, record->born_ns,
                            account_for_sample(recorder, record->stack, KIND_POOLED_OBJECTS));
        pool->unit_bytes = record->block_bytes;
    }
    return pool;
}

static uint32_t count_pools(const struct recorder *recorder)
{
    uint32_t count = 0;
    for (guint i = 0; i < recorder->books->len; i++)
        count += holdings_count(((struct books *)recorder->books->pdata[i])->pools);
    return count;
}

/* Bounds the kernel's map and the cost of a poll. */
static void thin_pools(struct recorder *recorder)
{
    kernel_set_pool_thinning(recorder->kernel, ++recorder->pool_thinning);
    for (guint i = 0; i < recorder->books->len; i++)
        pools_thin(((struct books *)recorder->books->pdata[i])->pools, recorder->pool_thinning);
    recorder->wants_audit = true;
}

static void on_pool_read(struct recorder *recorder, struct books *books, const struct pool_event *event)
{
    struct holding *pool = hold_pool(recorder, books, event->head.subject, &event->pool);
    if (pool)
        holdings_resize(books->pools, pool,
                        pool_weight(pool, event->pool.used_blocks, recorder->pool_thinning));
    if (count_pools(recorder) > POOLS_FOLLOWED_MAX)
        thin_pools(recorder);
}

static void on_stack(struct recorder *recorder, struct books *books, const struct stack_event *event)
{
    struct known_stack known = {.id = event->head.subject};
    known.stack = symbolizer_resolve(books->symbolizer, event, &known.has_gaps);
    if (stack_ids_add(recorder->stack_ids, known))
        kernel_renew_stack_ids(recorder->kernel);
}

static void on_code(struct recorder *recorder, struct books *books, const struct code_event *event)
{
    if (symbolizer_learn_code(books->symbolizer, event) &&
        !kernel_code_is_alive(recorder->kernel, &event->code))
        symbolizer_forget_code(books->symbolizer, event->code.head.subject);
}

void recorder_handle(struct recorder *recorder, const struct event *event)
{
    struct books *books = books_of(recorder, event->image);
    if (!books)
        return;
    const struct block_record *block = &((const struct block_event *)event)->block;
    switch ((enum event_type)event->type) {
    case EVENT_BLOCK_ALLOCATED:
        hold_block(recorder, books, event->subject, block);
        break;
    case EVENT_BLOCK_FREED:
        if (holdings_find(books->blocks, event->subject, block->born_ns))
            holdings_drop(books->blocks, event->subject);
        break;
    case EVENT_POOL_READ:
        on_pool_read(recorder, books, (const struct pool_event *)event);
        break;
    case EVENT_ARENA_FREED:
        pools_drop_arena(books->pools, event->subject);
        break;
    case EVENT_STACK:
        on_stack(recorder, books, (const struct stack_event *)event);
        break;
    case EVENT_CODE:
        on_code(recorder, books, (const struct code_event *)event);
        break;
    case EVENT_CODE_FREED:
        symbolizer_forget_code(books->symbolizer, event->subject);
        break;
    case EVENT_STATE_CHANGED:
        break;
    }
}

static bool is_running(const struct recorder *recorder, const struct image *image)
{
    struct watched_process process = kernel_watched(recorder->kernel, image->process->pid);
    return process.image == image->number && process.state == IMAGE_RUNNING &&
           !process_has_exited(image->process);
}

bool recorder_wants_poll(const struct recorder *recorder)
{
    return count_pools(recorder) > recorder->pools_at_last_poll + NEW_POOLS_PER_POLL;
}

void recorder_poll_pools(struct recorder *recorder)
{
    for (guint i = 0; i < recorder->books->len; i++) {
        struct books *books = recorder->books->pdata[i];
        g_autoptr(GArray) readings = pools_read(books->pools, books->image->process, recorder->pool_thinning);
        if (is_running(recorder, books->image))
            pools_apply(books->pools, readings);
    }
    recorder->pools_at_last_poll = count_pools(recorder);
}

static bool audit_block(void *context, const struct place *place, const void *record)
{
    struct books *books = books_of(context, place->image);
    if (books)
        hold_block(context, books, place->address, record)->confirmed = true;
    return books != NULL;
}

static bool audit_pool(void *context, const struct place *place, const void *pointer)
{
    struct recorder *recorder = context;
    const struct pool_record *record = pointer;
    struct books *books = books_of(recorder, place->image);
    struct holding *pool = books ? hold_pool(recorder, books, place->address, record) : NULL;
    if (!pool)
        return false;
    pool->confirmed = true;
    /* While the image runs, a poll has newer figures than the record. */
    if (!books->is_running)
        holdings_resize(books->pools, pool, pool_weight(pool, record->used_blocks, recorder->pool_thinning));
    return true;
}

void recorder_audit(struct recorder *recorder)
{
    for (guint i = 0; i < recorder->books->len; i++) {
        struct books *books = recorder->books->pdata[i];
        books->is_running = is_running(recorder, books->image);
    }
    bool has_all_blocks = kernel_visit_blocks(recorder->kernel, audit_block, recorder);
    bool has_all_pools = kernel_visit_pools(recorder->kernel, audit_pool, recorder);
    for (guint i = 0; i < recorder->books->len; i++) {
        struct books *books = recorder->books->pdata[i];
        if (has_all_blocks)
            holdings_drop_unconfirmed(books->blocks);
        if (has_all_pools)
            holdings_drop_unconfirmed(books->pools);
    }
    recorder->wants_audit = !has_all_blocks || !has_all_pools;
}

bool recorder_wants_audit(const struct recorder *recorder)
{
    return recorder->wants_audit;
}

struct totals recorder_totals(const struct recorder *recorder)
{
    struct totals totals = {
        .samples = recorder->samples,
        .saw_allocation = recorder->samples || kernel_saw_allocation(recorder->kernel),
        .losses[LOSS_EVENTS] = kernel_losses(recorder->kernel, KERNEL_LOST_EVENT),
        .losses[LOSS_BLOCKS] = kernel_losses(recorder->kernel, KERNEL_LOST_BLOCK),
        .losses[LOSS_POOLS] = kernel_losses(recorder->kernel, KERNEL_LOST_POOL),
        .losses[LOSS_CALLS] = kernel_losses(recorder->kernel, KERNEL_LOST_CALL),
        .losses[LOSS_FRAMES] = recorder->samples_with_gaps,
        .losses[LOSS_STACKS] = recorder->samples_without_stack,
    };
    for (enum view view = 0; view < VIEWS; view++)
        totals.bytes[view] = ledger_total(recorder->ledger, view);
    return totals;
}

GArray *recorder_entries(const struct recorder *recorder)
{
    return ledger_entries(recorder->ledger);
}
