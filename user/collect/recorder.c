#include "collect/recorder.h"

#include "base/page_size.h"
#include "collect/downsample.h"
#include "collect/lock.h"
#include "collect/recorder_state.h"
#include "collect/thinning.h"
#include "ledger/cache_turnover.h"
#include "ledger/heap_charges.h"
#include "ledger/weight.h"
#include "processor.h"
#include "python/pools.h"
#include "python/symbolizer.h"

#define NEW_BLOCKS_PER_COUNT 1024
#define PROBE_RUN_NS_MAX 100000000ULL

/* Pages are sampled four times as densely as blocks, but no more than one in four. */
#define PAGE_LEVEL_MIN 2
#define PAGE_RECORDS_MAX 400000
/* Any part of another allocator's heap almost surely lies within this many intervals of a sampled block. */
#define BLOCK_REACH_INTERVALS 8
#define BLOCK_REACH_BYTES_MIN (64U << 10)

struct recorder *recorder_new(struct bpf_handle *bpf, struct linecache *linecache,
                              struct message_queue *messages, struct bpf_settings settings)
{
    assert_collect_locked();
    struct recorder *recorder = g_new(struct recorder, 1);
    struct sample_stacks *stacks = sample_stacks_new(bpf, linecache, settings);
    struct ledger *ledger = ledger_new();
    uint32_t page_level = MAX(g_bit_storage(settings.sample_interval / 4 / PAGE_BYTES) - 1, PAGE_LEVEL_MIN);
    /* BPF reports one page for each fault. */
    page_level = MAX(page_level, g_bit_storage(pages_per_kernel_page()) - 1);
    *recorder = (struct recorder){
        .bpf = bpf,
        .settings = settings,
        .stacks = stacks,
        .ledger = ledger,
        .gpu_listener = {stacks, messages, 0},
        .gpus = settings.watches_gpus ? gpu_ledger_new() : NULL,
        .pages = sampled_pages_new(ledger, sample_stacks_label(stacks, NO_FAULT_SEEN), page_level),
        .resources = resource_tracker_new(),
        .rare = sample_stacks_label(stacks, RARE_STACKS),
        .faults_not_traced = sample_stacks_label(stacks, FAULTS_NOT_TRACED),
        .messages = messages,
        .accounts = g_ptr_array_new(),
        .accounts_by_image = g_hash_table_new(NULL, NULL),
    };
    recorder_start_sampling(recorder);
    bpf_handle_set_page_level(bpf, page_level);
    return recorder;
}

void recorder_free(struct recorder *recorder)
{
    assert_collect_locked();
    if (!recorder)
        return;
    g_assert(!recorder->accounts->len);
    g_hash_table_unref(recorder->accounts_by_image);
    g_ptr_array_unref(recorder->accounts);
    resource_tracker_free(recorder->resources);
    sampled_pages_free(recorder->pages);
    ledger_free(recorder->ledger);
    gpu_ledger_free(recorder->gpus);
    sample_stacks_free(recorder->stacks);
    g_free(recorder);
}

struct image_accounts *recorder_open_accounts(struct recorder *recorder, struct image *image,
                                              const char *label)
{
    assert_collect_locked();
    struct image_accounts *accounts = g_new(struct image_accounts, 1);
    *accounts = (struct image_accounts){
        .image = image,
        .owner = ledger_register(recorder->ledger, label),
        .blocks = live_allocs_new(recorder->ledger),
        .pools = live_allocs_new(recorder->ledger),
        .watches = g_ptr_array_new(),
        .gpu = recorder->gpus ? gpu_process_new(recorder->gpus, label) : NULL,
    };
    g_assert(!accounts_of(recorder, image->number));
    sample_stacks_open(recorder->stacks, accounts);
    accounts->tracker = page_tracker_new(recorder->pages, accounts->owner, accounts->blocks, accounts->pools);
    g_ptr_array_add(recorder->accounts, accounts);
    g_hash_table_insert(recorder->accounts_by_image, GUINT_TO_POINTER(image->number), accounts);
    return accounts;
}

static bool saw_allocation(const struct recorder *recorder, const struct image_accounts *accounts)
{
    return bpf_handle_counter(recorder->bpf, accounts->image->slot, COUNTER_ALLOCATIONS) > 0;
}

void recorder_close_accounts(struct recorder *recorder, struct image_accounts *accounts,
                             const char *successor)
{
    assert_collect_locked();
    recorder->wants_resync |= live_allocs_count(accounts->blocks) || live_allocs_count(accounts->pools) ||
                              page_tracker_has_block_pages(accounts->tracker);
    recorder->saw_allocation |= saw_allocation(recorder, accounts);
    g_hash_table_remove(recorder->accounts_by_image, GUINT_TO_POINTER(accounts->image->number));
    g_ptr_array_remove(recorder->accounts, accounts);
    if (accounts->gpu) {
        recorder->wants_resync |= live_allocs_count(gpu_process_blocks(accounts->gpu)) > 0;
        gpu_process_retire(accounts->gpu, successor);
    }
    g_ptr_array_unref(accounts->watches);
    page_tracker_free(accounts->tracker);
    live_allocs_free(accounts->pools);
    live_allocs_free(accounts->blocks);
    sample_stacks_close(accounts);
    ledger_retire(recorder->ledger, accounts->owner, successor);
    g_free(accounts);
}

static struct account *account_for_sample(struct recorder *recorder, const struct image_accounts *accounts,
                                          const struct stack *stack, enum kind kind)
{
    recorder->samples++;
    return ledger_account(accounts->owner, stack, kind);
}

/*
 * Counts the pages around a block as heap, so that they are not also charged to the lines that touched them.
 * This is for other allocators: only glibc's heaps and pymalloc's pools can be recognised by their headers.
 */
static void claim_pages_near(const struct recorder *recorder, struct image_accounts *accounts,
                             const struct live_alloc *block)
{
    uint64_t reach = MAX(BLOCK_REACH_INTERVALS * downsampled_interval(recorder, recorder->block_downsampling),
                         BLOCK_REACH_BYTES_MIN);
    accounts->has_claimed_pages = true;
    page_tracker_add_block_pages(accounts->tracker,
                                 (struct range){block->address - MIN(reach, block->address),
                                                block->address + block->unit_bytes + reach});
}

void recorder_pause(struct recorder *recorder, struct image_accounts *accounts, double slowdown)
{
    assert_collect_locked();
    accounts->is_paused = recorder->wants_resync = true;
    accounts->paused_ns = g_get_monotonic_time() * 1000;
    heap_charges_pause(accounts->tracker, accounts->paused_ns, slowdown, accounts->has_claimed_pages);
}

void recorder_resume(struct image_accounts *accounts, bool is_burst)
{
    assert_collect_locked();
    accounts->is_paused = false;
    heap_estimate_resume(page_tracker_estimate(accounts->tracker), g_get_monotonic_time() * 1000, is_burst);
}

void recorder_request_resync(struct recorder *recorder)
{
    assert_collect_locked();
    recorder->wants_resync = true;
}

/* The free of such a sample may have been missed. A probe can still be running when a pause begins. */
static bool is_from_before_pause(const struct image_accounts *accounts, uint64_t allocated_ns)
{
    return accounts->is_paused ||
           allocated_ns < accounts->paused_ns + PROBE_RUN_NS_MAX * !!accounts->paused_ns;
}

struct live_alloc *record_block(struct recorder *recorder, struct image_accounts *accounts, uint64_t address,
                                const struct block_record *record, const struct native_trace *native)
{
    struct live_alloc *block = live_allocs_find(accounts->blocks, address, record->allocated_ns);
    if (block || is_from_before_pause(accounts, record->allocated_ns))
        return block;
    uint32_t interval = recorder->settings.sample_interval;
    uint32_t halvings =
        MAX(record->halvings, downsampling_halvings(record->size, interval, recorder->block_downsampling));
    if (!survives_downsampling(address, record->allocated_ns, record->halvings, halvings)) {
        recorder->wants_resync = true;
        return NULL;
    }
    note_block_downsampling(recorder, record->halvings);
    block =
        live_allocs_add(accounts->blocks, address, record->allocated_ns,
                        account_for_sample(recorder, accounts,
                                           sample_stacks_of_block(recorder->stacks, record->stack, native),
                                           record->is_object ? KIND_OBJECTS : KIND_MALLOC));
    uint64_t weight = sample_weight(record->size, interval >> record->density) << halvings;
    block->halvings = halvings;
    block->unit_bytes = record->size;
    block->chance = (double)record->size / (double)weight;
    const struct attach_plan *plan = accounts->image->plan;
    if (plan && (record->is_object ? plan->python.layout->is_free_threaded : plan->has_other_malloc)) {
        recorder->saw_other_malloc = true;
        claim_pages_near(recorder, accounts, block);
    }
    live_allocs_resize(accounts->blocks, block, weight);
    return block;
}

struct live_alloc *record_pool(struct recorder *recorder, struct image_accounts *accounts, uint64_t address,
                               const struct pool_record *record)
{
    uint32_t level = MAX(record->downsampling, recorder->pool_downsampling_min);
    if (!pool_is_sampled(address, level))
        return NULL;
    struct live_alloc *pool = live_allocs_find(accounts->pools, address, record->allocated_ns);
    if (!pool && !is_from_before_pause(accounts, record->allocated_ns)) {
        pool = live_allocs_add(accounts->pools, address, record->allocated_ns,
                               account_for_sample(recorder, accounts,
                                                  sample_stacks_find(recorder->stacks, record->stack),
                                                  KIND_POOLED_OBJECTS));
        pool->unit_bytes = record->block_bytes;
        pool->halvings = level;
        pool->chance = ldexp(1, -(int)level);
    }
    return pool;
}

static void on_pool_read(struct recorder *recorder, struct image_accounts *accounts,
                         const struct pool_event *event)
{
    struct live_alloc *pool = record_pool(recorder, accounts, event->head.value, &event->pool);
    if (pool)
        live_allocs_resize(accounts->pools, pool, pool_weight(pool, event->pool.used_blocks));
    else
        live_allocs_drop(accounts->pools, event->head.value);
    downsample_pools_if_nearly_full(recorder);
}

static void on_arena_freed(struct image_accounts *accounts, uint64_t address)
{
    if (accounts->image->plan)
        pools_drop_arena(accounts->pools, address, accounts->image->python.layout->frames.pool_bytes);
}

static void on_block_freed(struct image_accounts *accounts, const struct block_event *event)
{
    struct live_alloc *block =
        live_allocs_find(accounts->blocks, event->head.value, event->block.allocated_ns);
    if (block && event->head.type == EVENT_BLOCK_RESIZED)
        live_allocs_forget(accounts->blocks, block);
    else if (block)
        live_allocs_drop_freed(accounts->blocks, block, event->freed_ns);
}

static void on_fault(struct recorder *recorder, struct image_accounts *accounts,
                     const struct fault_event *event)
{
    page_tracker_fault(
        accounts->tracker,
        (struct fault){event->head.value, event->time_ns,
                       event->stack ? sample_stacks_find(recorder->stacks, event->stack) : NULL,
                       event->is_write, event->was_present});
}

static void on_filled(struct recorder *recorder, struct image_accounts *accounts,
                      const struct fill_event *event)
{
    page_tracker_fill(accounts->tracker,
                      (struct fill){{event->head.value, event->head.value + event->bytes},
                                    sample_stacks_find(recorder->stacks, event->stack),
                                    event->time_ns,
                                    event->scope == FILL_ANYWHERE},
                      event->scope == FILL_IN_NEW_MAPPING);
}

static void on_remapped(struct image_accounts *accounts, const struct remap_event *event)
{
    page_tracker_remap(accounts->tracker,
                       (struct range){event->old_address, event->old_address + event->old_bytes},
                       (struct range){event->head.value, event->head.value + event->bytes}, event->time_ns);
}

static void on_word_stored(struct recorder *recorder, const struct image_accounts *accounts,
                           const struct store_event *event)
{
    for (guint i = 0; i < accounts->watches->len; i++) {
        struct watch_state *watched = accounts->watches->pdata[i];
        if (watched->address != event->head.value || watched->has_ended)
            continue;
        const struct frame *frame = blamed_frame(sample_stacks_find(recorder->stacks, event->stack));
        watched->has_ended =
            event->is_stale ||
            !(WATCHPOINT_TRAPS_EARLY ? store_log_begin : store_log_add)(watched->log, frame, event->word) ||
            event->is_last;
        if (watched->has_ended && watched->watchpoint)
            watchpoint_disable(watched->watchpoint);
    }
}

static void on_resource(struct recorder *recorder, const struct image_accounts *accounts,
                        const struct event_header *event)
{
    const struct creation_event *creation = (const struct creation_event *)event;
    const struct tmpfs_event *fill = (const struct tmpfs_event *)event;
    bool is_fill = event->type == EVENT_TMPFS_FILLED;
    const struct frame *frame =
        blamed_frame(sample_stacks_find(recorder->stacks, is_fill ? fill->stack : creation->stack));
    if (is_fill)
        resource_tracker_on_filled(recorder->resources, fill, frame, (pid_t)accounts->image->start.pid);
    else
        resource_tracker_on_created(recorder->resources, creation, frame, (pid_t)accounts->image->start.pid);
}

static struct range range_of(const struct event_header *event)
{
    return (struct range){event->value, event->value + ((const struct range_event *)event)->bytes};
}

static void on_allocation(struct recorder *recorder, struct image_accounts *accounts,
                          const struct block_event *event, const struct native_trace *native)
{
    if (event->head.type == EVENT_BLOCK_ALLOCATED)
        record_block(recorder, accounts, event->head.value, &event->block, native);
    else
        gpu_events_handle(&recorder->gpu_listener, accounts, (const struct allocation_event *)event, native);
    if (++recorder->blocks_added == NEW_BLOCKS_PER_COUNT)
        downsample_blocks_if_nearly_full(recorder);
}

void recorder_handle(struct recorder *recorder, const struct event_header *event,
                     const struct native_trace *native)
{
    assert_collect_locked();
    struct image_accounts *accounts = accounts_of(recorder, event->image);
    if (!accounts)
        return;
    switch ((enum event_type)event->type) {
    case EVENT_BLOCK_ALLOCATED:
    case EVENT_GPU_ALLOCATED:
    case EVENT_GPU_FREED:
    case EVENT_GPU_FAILED:
        on_allocation(recorder, accounts, (const struct block_event *)event, native);
        break;
    case EVENT_BLOCK_FREED:
    case EVENT_BLOCK_RESIZED:
        on_block_freed(accounts, (const struct block_event *)event);
        break;
    case EVENT_POOL_READ:
        on_pool_read(recorder, accounts, (const struct pool_event *)event);
        break;
    case EVENT_ARENA_FREED:
        on_arena_freed(accounts, event->value);
        break;
    case EVENT_STACK:
        sample_stacks_learn(recorder->stacks, accounts, (const struct stack_event *)event);
        break;
    case EVENT_CODE:
        sample_stacks_learn_code(recorder->stacks, accounts, (const struct code_event *)event);
        break;
    case EVENT_CODE_FREED:
        symbolizer_forget_code(accounts->symbolizer, event->value);
        break;
    case EVENT_PAGE_FAULT:
        on_fault(recorder, accounts, (const struct fault_event *)event);
        break;
    case EVENT_PAGES_FILLED:
        on_filled(recorder, accounts, (const struct fill_event *)event);
        break;
    case EVENT_HEAP_MAPPED:
        page_tracker_add_block_pages(accounts->tracker, range_of(event));
        break;
    case EVENT_PAGES_UNMAPPED:
    case EVENT_PAGES_DISCARDED:
        page_tracker_release_range(accounts->tracker, range_of(event), event->type == EVENT_PAGES_UNMAPPED);
        break;
    case EVENT_PAGES_REMAPPED:
        on_remapped(accounts, (const struct remap_event *)event);
        break;
    case EVENT_WORD_STORED:
        on_word_stored(recorder, accounts, (const struct store_event *)event);
        break;
    case EVENT_RESOURCE_CREATED:
    case EVENT_TMPFS_FILLED:
        on_resource(recorder, accounts, event);
        break;
    case EVENT_NATIVE_STACK: /* the backlog passes on the allocation inside it */
    case EVENT_IMAGE_STARTED:
    case EVENT_STATE_CHANGED:
    case EVENT_LIBRARIES_CHANGED:
        break;
    }
}

bool recorder_wants_gc(const struct recorder *recorder)
{
    assert_collect_locked();
    return sample_stacks_want_sweep(recorder->stacks);
}

void recorder_gc(struct recorder *recorder, struct marks *marks)
{
    assert_collect_locked();
    for (guint i = 0; i < recorder->accounts->len; i++) {
        const struct image_accounts *accounts = recorder->accounts->pdata[i];
        live_allocs_mark(accounts->pools, marks);
        page_tracker_mark(accounts->tracker, marks);
        for (guint j = 0; j < accounts->watches->len; j++)
            store_log_mark(((const struct watch_state *)accounts->watches->pdata[j])->log, marks);
        symbolizer_gc(accounts->symbolizer);
    }
    resource_tracker_mark(recorder->resources, marks);
    struct stack_table *table = sample_stacks_table(recorder->stacks);
    ledger_gc(recorder->ledger, table, recorder->rare, marks);
    if (recorder->gpus)
        gpu_ledger_gc(recorder->gpus, table, recorder->rare, marks);
    sample_stacks_sweep(recorder->stacks, marks);
}

uint32_t recorder_page_level(const struct recorder *recorder)
{
    assert_collect_locked();
    return sampled_pages_level(recorder->pages);
}

struct growth_breakdown recorder_attribute_pages(struct recorder *recorder)
{
    assert_collect_locked();
    while (sampled_pages_records(recorder->pages) > PAGE_RECORDS_MAX)
        sampled_pages_downsample(recorder->pages);
    bpf_handle_set_page_level(recorder->bpf, sampled_pages_level(recorder->pages));
    return page_attribution_run(recorder->pages);
}

struct ended_memory recorder_ended_memory(const struct recorder *recorder)
{
    assert_collect_locked();
    return page_attribution_ended_memory(recorder->pages);
}

void recorder_start(struct recorder *recorder, uint64_t now_ns)
{
    assert_collect_locked();
    history_start(recorder_history(recorder), now_ns);
    if (recorder->gpus)
        gpu_ledger_start(recorder->gpus, now_ns);
}

void recorder_tick(struct recorder *recorder, uint64_t now_ns)
{
    assert_collect_locked();
    history_tick(recorder_history(recorder), now_ns);
    if (recorder->gpus)
        gpu_ledger_tick(recorder->gpus, now_ns);
    relax_block_downsampling(recorder);
}

struct history *recorder_history(const struct recorder *recorder)
{
    assert_collect_locked();
    return ledger_history(recorder->ledger);
}

struct resource_tracker *recorder_resources(const struct recorder *recorder)
{
    return recorder->resources;
}

uint64_t recorder_held(const struct recorder *recorder)
{
    assert_collect_locked();
    return ledger_held(recorder->ledger);
}

struct totals recorder_totals(const struct recorder *recorder)
{
    assert_collect_locked();
    struct totals totals = {
        .samples = recorder->samples + sampled_pages_samples(recorder->pages),
        .saw_allocation = recorder->saw_allocation,
        .losses[LOSS_EVENTS] = bpf_handle_losses(recorder->bpf, KERNEL_LOST_EVENT),
        .losses[LOSS_BLOCKS] = bpf_handle_losses(recorder->bpf, KERNEL_LOST_BLOCK),
        .losses[LOSS_POOLS] = bpf_handle_losses(recorder->bpf, KERNEL_LOST_POOL),
        .losses[LOSS_CALLS] = bpf_handle_losses(recorder->bpf, KERNEL_LOST_CALL),
        .losses[LOSS_PROCESSES] = bpf_handle_losses(recorder->bpf, KERNEL_LOST_PROCESS),
        .losses[LOSS_RESOURCES] = recorder->resources->losses,
    };
    sample_stacks_count_losses(recorder->stacks, &totals);
    for (guint i = 0; i < recorder->accounts->len && !totals.saw_allocation; i++)
        totals.saw_allocation = saw_allocation(recorder, recorder->accounts->pdata[i]);
    for (enum view view = 0; view < VIEWS; view++)
        totals.bytes[view] = ledger_total(recorder->ledger, view);
    return totals;
}

static void note_live_blocks(struct recorder *recorder)
{
    g_autoptr(GPtrArray) blocks = g_ptr_array_new();
    for (guint i = 0; i < recorder->accounts->len; i++)
        g_ptr_array_extend_and_steal(
            blocks, live_allocs_list(((struct image_accounts *)recorder->accounts->pdata[i])->blocks));
    struct size_counts sizes = {0};
    for (uint32_t class = 0; class < SIZE_CLASSES; class ++)
        sizes.gained[class] = bpf_handle_chunks_gained(recorder->bpf, class);
    /* BPF counts by the size in glibc's chunk header, which the blocks of other allocators do not have. */
    for (guint i = 0; i < blocks->len && !recorder->saw_other_malloc; i++) {
        const struct live_alloc *block = blocks->pdata[i];
        size_counts_add(&sizes, block->unit_bytes, block->bytes);
    }
    for (guint i = 0; i < blocks->len; i++) {
        const struct live_alloc *block = blocks->pdata[i];
        history_note_block(recorder_history(recorder), ledger_line_history(block->account),
                           (struct live_block){block->unit_bytes, live_alloc_charge(block),
                                               block->allocated_ns,
                                               replacing_share(&sizes, block->unit_bytes)});
    }
}

void recorder_export(struct recorder *recorder, struct snapshot *snapshot, bool with_labels)
{
    assert_collect_locked();
    snapshot->totals = recorder_totals(recorder);
    snapshot->run.sample_interval =
        (int64_t)downsampled_interval(recorder, recorder->highest_block_downsampling);
    ledger_export(recorder->ledger, snapshot, with_labels);
    note_live_blocks(recorder);
    history_export(recorder_history(recorder), snapshot);
}

struct snapshot *recorder_export_gpus(struct recorder *recorder, const struct snapshot *host,
                                      bool with_labels)
{
    assert_collect_locked();
    return gpu_ledger_export(recorder->gpus, host, with_labels);
}

void recorder_start_interval(struct recorder *recorder)
{
    assert_collect_locked();
    ledger_start_interval(recorder->ledger);
    if (recorder->gpus)
        gpu_ledger_start_interval(recorder->gpus);
}
