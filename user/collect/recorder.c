#include "collect/recorder.h"

#include "collect/recorder_state.h"
#include "ledger/cache_turnover.h"
#include "ledger/weight.h"
#include "python/pools.h"
#include "python/symbolizer.h"

#define NEW_POOLS_PER_POLL 64
#define NEW_BLOCKS_PER_COUNT 1024

/* Pages are sampled four times as densely as blocks, but no more than one in four. */
#define PAGE_LEVEL_MIN 2
#define PAGE_RECORDS_MAX 400000
/* A stretch of another allocator's heap has a sampled block within this many intervals, all but surely. */
#define BLOCK_REACH_INTERVALS 8
#define BLOCK_REACH_BYTES_MIN (64U << 10)

struct recorder *recorder_new(struct kernel *kernel, struct sources *sources, struct notices *notices,
                              struct kernel_settings settings)
{
    struct recorder *recorder = g_new(struct recorder, 1);
    struct sample_stacks *stacks = sample_stacks_new(kernel, sources, settings);
    struct ledger *ledger = ledger_new();
    uint32_t page_level = MAX(g_bit_storage(settings.sample_interval / 4 / PAGE_BYTES) - 1, PAGE_LEVEL_MIN);
    *recorder = (struct recorder){
        .kernel = kernel,
        .settings = settings,
        .stacks = stacks,
        .ledger = ledger,
        .gpu_listener = {stacks, notices, 0},
        .gpus = settings.watches_gpus ? gpu_ledger_new() : NULL,
        .pages = page_table_new(ledger, sample_stacks_label(stacks, NO_FAULT_SEEN), page_level),
        .rare = sample_stacks_label(stacks, RARE_STACKS),
        .notices = notices,
        .books = g_ptr_array_new(),
        .books_by_image = g_hash_table_new(NULL, NULL),
        .pool_thinning = pools_first_thinning(settings.sample_interval),
    };
    kernel_set_pool_thinning(kernel, recorder->pool_thinning);
    kernel_set_page_level(kernel, page_level);
    return recorder;
}

void recorder_free(struct recorder *recorder)
{
    if (!recorder)
        return;
    g_hash_table_unref(recorder->books_by_image);
    g_ptr_array_unref(recorder->books);
    page_table_free(recorder->pages);
    ledger_free(recorder->ledger);
    gpu_ledger_free(recorder->gpus);
    sample_stacks_free(recorder->stacks);
    g_free(recorder);
}

struct books *recorder_open_books(struct recorder *recorder, struct image *image, const char *label)
{
    struct books *books = g_new(struct books, 1);
    *books = (struct books){
        .image = image,
        .payer = ledger_enrol(recorder->ledger, label),
        .blocks = holdings_new(recorder->ledger),
        .pools = holdings_new(recorder->ledger),
        .gpu = recorder->gpus ? gpu_user_new(recorder->gpus, label) : NULL,
    };
    sample_stacks_open(recorder->stacks, books);
    books->space = space_new(recorder->pages, books->payer, books->blocks, books->pools);
    g_ptr_array_add(recorder->books, books);
    g_hash_table_insert(recorder->books_by_image, GUINT_TO_POINTER(image->number), books);
    return books;
}

static bool saw_allocation(const struct recorder *recorder, const struct books *books)
{
    return kernel_toll(recorder->kernel, books->image->slot, TOLL_ALLOCATIONS) > 0;
}

void recorder_close_books(struct recorder *recorder, struct books *books, const char *heir)
{
    recorder->wants_audit |=
        holdings_count(books->blocks) || holdings_count(books->pools) || space_has_block_pages(books->space);
    recorder->saw_allocation |= saw_allocation(recorder, books);
    g_hash_table_remove(recorder->books_by_image, GUINT_TO_POINTER(books->image->number));
    g_ptr_array_remove(recorder->books, books);
    if (books->gpu) {
        recorder->wants_audit |= holdings_count(gpu_user_blocks(books->gpu)) > 0;
        gpu_user_retire(books->gpu, heir);
    }
    space_free(books->space);
    holdings_free(books->pools);
    holdings_free(books->blocks);
    sample_stacks_close(books);
    ledger_retire(recorder->ledger, books->payer, heir);
    g_free(books);
}

static struct account *account_for_sample(struct recorder *recorder, const struct books *books,
                                          const struct stack *stack, enum kind kind)
{
    recorder->samples++;
    return ledger_account(books->payer, stack, kind);
}

/* Only glibc's heaps and pymalloc's pools can be told by their headers. */
static void claim_pages_near(const struct recorder *recorder, struct books *books,
                             const struct holding *block)
{
    uint64_t reach = MAX(BLOCK_REACH_INTERVALS * thinned_interval(recorder, recorder->block_thinning),
                         BLOCK_REACH_BYTES_MIN);
    books->has_claimed_pages = true;
    space_add_block_pages(books->space, (struct range){block->address - MIN(reach, block->address),
                                                       block->address + block->unit_bytes + reach});
}

struct holding *hold_block(struct recorder *recorder, struct books *books, uint64_t address,
                           const struct block_record *record, const struct native_event *native)
{
    struct holding *block = holdings_find(books->blocks, address, record->born_ns);
    if (block)
        return block;
    uint32_t interval = recorder->settings.sample_interval;
    uint32_t halvings =
        MAX(record->halvings, thinning_halvings(record->size, interval, recorder->block_thinning));
    if (!survives_thinning(address, record->born_ns, record->halvings, halvings)) {
        recorder->wants_audit = true;
        return NULL;
    }
    note_block_thinning(recorder, record->halvings);
    block = holdings_add(
        books->blocks, address, record->born_ns,
        account_for_sample(recorder, books,
                           sample_stacks_of_block(recorder->stacks, books, record->stack, native),
                           record->is_object ? KIND_OBJECTS : KIND_MALLOC));
    uint64_t weight = sample_weight(record->size, interval) << halvings;
    block->halvings = halvings;
    block->unit_bytes = record->size;
    block->chance = (double)record->size / (double)weight;
    const struct program *program = books->image->program;
    if (program &&
        (record->is_object ? program->python.layout->is_free_threaded : program->has_other_malloc)) {
        recorder->saw_other_malloc = true;
        claim_pages_near(recorder, books, block);
    }
    holdings_resize(books->blocks, block, weight);
    return block;
}

struct holding *hold_pool(struct recorder *recorder, struct books *books, uint64_t address,
                          const struct pool_record *record)
{
    if (!pool_is_followed(address, recorder->pool_thinning))
        return NULL;
    struct holding *pool = holdings_find(books->pools, address, record->born_ns);
    if (!pool) {
        pool = holdings_add(books->pools, address, record->born_ns,
                            account_for_sample(recorder, books,
                                               sample_stacks_find(recorder->stacks, record->stack),
                                               KIND_POOLED_OBJECTS));
        pool->unit_bytes = record->block_bytes;
        pool->chance = ldexp(1, -(int)recorder->pool_thinning);
    }
    return pool;
}

static void on_pool_read(struct recorder *recorder, struct books *books, const struct pool_event *event)
{
    struct holding *pool = hold_pool(recorder, books, event->head.subject, &event->pool);
    if (pool)
        holdings_resize(books->pools, pool,
                        pool_weight(pool, event->pool.used_blocks, recorder->pool_thinning));
    thin_pools_if_crowded(recorder);
}

static void on_block_freed(struct books *books, const struct block_event *event)
{
    struct holding *block = holdings_find(books->blocks, event->head.subject, event->block.born_ns);
    if (block && event->head.type == EVENT_BLOCK_RESIZED)
        holdings_give_way(books->blocks, block);
    else if (block)
        holdings_end(books->blocks, block, event->freed_ns);
}

static void on_fault(struct recorder *recorder, struct books *books, const struct fault_event *event)
{
    space_fault(books->space,
                (struct fault){event->head.subject, event->time_ns,
                               event->stack ? sample_stacks_find(recorder->stacks, event->stack) : NULL,
                               event->is_write, event->was_present});
}

static void on_filled(struct recorder *recorder, struct books *books, const struct fill_event *event)
{
    space_fill(books->space,
               (struct fill){{event->head.subject, event->head.subject + event->bytes},
                             sample_stacks_find(recorder->stacks, event->stack),
                             event->time_ns,
                             event->place == FILL_ANYWHERE},
               event->place == FILL_IN_NEW_MAPPING);
}

static void on_remapped(struct books *books, const struct remap_event *event)
{
    space_remap(books->space, (struct range){event->old_address, event->old_address + event->old_bytes},
                (struct range){event->head.subject, event->head.subject + event->bytes}, event->time_ns);
}

static struct range range_of(const struct event *event)
{
    return (struct range){event->subject, event->subject + ((const struct range_event *)event)->bytes};
}

static void on_allocation(struct recorder *recorder, struct books *books, const struct block_event *event,
                          const struct native_event *native)
{
    if (event->head.type == EVENT_BLOCK_ALLOCATED)
        hold_block(recorder, books, event->head.subject, &event->block, native);
    else
        gpu_events_handle(&recorder->gpu_listener, books, (const struct allocation_event *)event, native);
    if (++recorder->blocks_added == NEW_BLOCKS_PER_COUNT)
        thin_blocks_if_crowded(recorder);
}

void recorder_handle(struct recorder *recorder, const struct event *event)
{
    struct books *books = books_of(recorder, event->image);
    if (!books)
        return;
    switch ((enum event_type)event->type) {
    case EVENT_BLOCK_ALLOCATED:
    case EVENT_GPU_ALLOCATED:
    case EVENT_GPU_FREED:
    case EVENT_GPU_FAILED:
        on_allocation(recorder, books, (const struct block_event *)event, NULL);
        break;
    case EVENT_NATIVE_STACK:
        on_allocation(recorder, books, &((const struct native_event *)event)->allocation.block,
                      (const struct native_event *)event);
        break;
    case EVENT_BLOCK_FREED:
    case EVENT_BLOCK_RESIZED:
        on_block_freed(books, (const struct block_event *)event);
        break;
    case EVENT_POOL_READ:
        on_pool_read(recorder, books, (const struct pool_event *)event);
        break;
    case EVENT_ARENA_FREED:
        if (books->image->program)
            pools_drop_arena(books->pools, event->subject, books->image->python.layout->frames.pool_bytes);
        break;
    case EVENT_STACK:
        sample_stacks_learn(recorder->stacks, books, (const struct stack_event *)event);
        break;
    case EVENT_CODE:
        sample_stacks_learn_code(recorder->stacks, books, (const struct code_event *)event);
        break;
    case EVENT_CODE_FREED:
        symbolizer_forget_code(books->symbolizer, event->subject);
        break;
    case EVENT_PAGE_FAULT:
        on_fault(recorder, books, (const struct fault_event *)event);
        break;
    case EVENT_PAGES_FILLED:
        on_filled(recorder, books, (const struct fill_event *)event);
        break;
    case EVENT_HEAP_MAPPED:
        space_add_block_pages(books->space, range_of(event));
        break;
    case EVENT_PAGES_UNMAPPED:
    case EVENT_PAGES_DISCARDED:
        space_give_back(books->space, range_of(event), event->type == EVENT_PAGES_UNMAPPED);
        break;
    case EVENT_PAGES_REMAPPED:
        on_remapped(books, (const struct remap_event *)event);
        break;
    case EVENT_IMAGE_STARTED:
    case EVENT_STATE_CHANGED:
    case EVENT_LIBRARIES_CHANGED:
        break;
    }
}

bool image_is_running(const struct recorder *recorder, const struct image *image)
{
    const volatile struct watched_process *slot = kernel_slot(recorder->kernel, image->slot);
    return slot->image == image->number && slot->state == IMAGE_RUNNING && process_has_memory(image->process);
}

bool recorder_wants_poll(const struct recorder *recorder)
{
    return count_pools(recorder) > recorder->pools_at_last_poll + NEW_POOLS_PER_POLL;
}

void recorder_poll_pools(struct recorder *recorder)
{
    for (guint i = 0; i < recorder->books->len; i++) {
        struct books *books = recorder->books->pdata[i];
        /* Without its probe, nothing would tell that a pool has passed to another line. */
        if (!holdings_count(books->pools) ||
            kernel_slot(recorder->kernel, books->image->slot)->heard_image != books->image->number)
            continue;
        g_autoptr(GArray) readings = pools_read(books->pools, &books->image->python, recorder->pool_thinning);
        if (image_is_running(recorder, books->image))
            pools_apply(books->pools, readings);
    }
    recorder->pools_at_last_poll = count_pools(recorder);
}

bool recorder_wants_tidying(const struct recorder *recorder)
{
    return sample_stacks_want_sweep(recorder->stacks);
}

void recorder_tidy(struct recorder *recorder, struct marks *marks)
{
    for (guint i = 0; i < recorder->books->len; i++) {
        const struct books *books = recorder->books->pdata[i];
        holdings_mark(books->pools, marks);
        space_mark(books->space, marks);
        symbolizer_tidy(books->symbolizer);
    }
    struct stack_table *table = sample_stacks_table(recorder->stacks);
    ledger_tidy(recorder->ledger, table, recorder->rare, marks);
    if (recorder->gpus)
        gpu_ledger_tidy(recorder->gpus, table, recorder->rare, marks);
    sample_stacks_sweep(recorder->stacks, marks);
}

uint32_t recorder_page_level(const struct recorder *recorder)
{
    return page_table_level(recorder->pages);
}

struct balance recorder_take_census(struct recorder *recorder)
{
    while (page_table_records(recorder->pages) > PAGE_RECORDS_MAX)
        page_table_thin(recorder->pages);
    kernel_set_page_level(recorder->kernel, page_table_level(recorder->pages));
    return census_take(recorder->pages, recorder->pool_thinning);
}

struct ended_memory recorder_ended_memory(const struct recorder *recorder)
{
    return census_ended_memory(recorder->pages);
}

void recorder_start(struct recorder *recorder, uint64_t now_ns)
{
    history_start(recorder_history(recorder), now_ns);
    if (recorder->gpus)
        gpu_ledger_start(recorder->gpus, now_ns);
}

void recorder_tick(struct recorder *recorder, uint64_t now_ns)
{
    history_tick(recorder_history(recorder), now_ns);
    if (recorder->gpus)
        gpu_ledger_tick(recorder->gpus, now_ns);
    relax_block_thinning(recorder);
}

struct history *recorder_history(const struct recorder *recorder)
{
    return ledger_history(recorder->ledger);
}

uint64_t recorder_held(const struct recorder *recorder)
{
    return ledger_held(recorder->ledger);
}

struct totals recorder_totals(const struct recorder *recorder)
{
    struct totals totals = {
        .samples = recorder->samples + page_table_samples(recorder->pages),
        .saw_allocation = recorder->saw_allocation,
        .losses[LOSS_EVENTS] = kernel_losses(recorder->kernel, KERNEL_LOST_EVENT),
        .losses[LOSS_BLOCKS] = kernel_losses(recorder->kernel, KERNEL_LOST_BLOCK),
        .losses[LOSS_POOLS] = kernel_losses(recorder->kernel, KERNEL_LOST_POOL),
        .losses[LOSS_CALLS] = kernel_losses(recorder->kernel, KERNEL_LOST_CALL),
        .losses[LOSS_PROCESSES] = kernel_losses(recorder->kernel, KERNEL_LOST_PROCESS),
    };
    sample_stacks_count_losses(recorder->stacks, &totals);
    for (guint i = 0; i < recorder->books->len && !totals.saw_allocation; i++)
        totals.saw_allocation = saw_allocation(recorder, recorder->books->pdata[i]);
    for (enum view view = 0; view < VIEWS; view++)
        totals.bytes[view] = ledger_total(recorder->ledger, view);
    return totals;
}

static void note_live_blocks(struct recorder *recorder)
{
    g_autoptr(GPtrArray) blocks = g_ptr_array_new();
    for (guint i = 0; i < recorder->books->len; i++)
        g_ptr_array_extend_and_steal(blocks,
                                     holdings_list(((struct books *)recorder->books->pdata[i])->blocks));
    struct size_census sizes = {0};
    for (uint32_t class = 0; class < SIZE_CLASSES; class ++)
        sizes.gained[class] = kernel_chunks_gained(recorder->kernel, class);
    /* Another allocator's blocks have no such headers as BPF has counted by. */
    for (guint i = 0; i < blocks->len && !recorder->saw_other_malloc; i++) {
        const struct holding *block = blocks->pdata[i];
        size_census_add(&sizes, block->unit_bytes, block->bytes);
    }
    for (guint i = 0; i < blocks->len; i++) {
        const struct holding *block = blocks->pdata[i];
        history_note_block(recorder_history(recorder), ledger_track(block->account),
                           (struct live_block){block->unit_bytes, block->bytes, block->born_ns,
                                               replacing_share(&sizes, block->unit_bytes)});
    }
}

void recorder_export(struct recorder *recorder, struct snapshot *snapshot, bool with_labels)
{
    snapshot->totals = recorder_totals(recorder);
    snapshot->watch.sample_interval = (int64_t)thinned_interval(recorder, recorder->highest_block_thinning);
    ledger_export(recorder->ledger, snapshot, with_labels);
    note_live_blocks(recorder);
    history_export(recorder_history(recorder), snapshot);
}

struct snapshot *recorder_export_gpus(struct recorder *recorder, const struct snapshot *host,
                                      bool with_labels)
{
    return gpu_ledger_export(recorder->gpus, host, with_labels);
}

void recorder_start_interval(struct recorder *recorder)
{
    ledger_start_interval(recorder->ledger);
    if (recorder->gpus)
        gpu_ledger_start_interval(recorder->gpus);
}
