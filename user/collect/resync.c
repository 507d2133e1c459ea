#include "collect/resync.h"

#include "collect/downsample.h"
#include "collect/lock.h"
#include "collect/recorder_state.h"
#include "python/pools.h"

/* A record that is newer than the handled events is left to its own event, because the event that defines its
 * stack may still be in the ring buffer. */
static bool is_too_new(const struct recorder *recorder, struct live_allocs *allocs, const struct map_key *key,
                       uint64_t allocated_ns)
{
    return allocated_ns >= recorder->consumed_ns && !live_allocs_find(allocs, key->address, allocated_ns);
}

static bool resync_block(void *context, const struct map_key *key, const void *record)
{
    struct image_accounts *accounts = accounts_of(context, key->image);
    if (accounts &&
        is_too_new(context, accounts->blocks, key, ((const struct block_record *)record)->allocated_ns))
        return true;
    struct live_alloc *block = accounts ? record_block(context, accounts, key->address, record, NULL) : NULL;
    if (block)
        block->confirmed = true;
    return block != NULL;
}

static bool resync_gpu_block(void *context, const struct map_key *key, const void *pointer)
{
    struct recorder *recorder = context;
    const struct block_record *record = pointer;
    struct image_accounts *accounts = accounts_of(recorder, key->image);
    if (accounts && is_too_new(recorder, gpu_process_blocks(accounts->gpu), key, record->allocated_ns))
        return true;
    struct live_alloc *block =
        accounts ? gpu_events_recover(&recorder->gpu_listener, accounts, key->address, record) : NULL;
    if (block)
        block->confirmed = true;
    return block != NULL;
}

static bool resync_pool(void *context, const struct map_key *key, const void *pointer)
{
    struct recorder *recorder = context;
    const struct pool_record *record = pointer;
    struct image_accounts *accounts = accounts_of(recorder, key->image);
    if (accounts && is_too_new(recorder, accounts->pools, key, record->allocated_ns))
        return true;
    struct live_alloc *pool = accounts ? record_pool(recorder, accounts, key->address, record) : NULL;
    if (!pool)
        return false;
    pool->confirmed = true;
    /* While the process runs, a pool poll gives newer figures than the record has. */
    if (!accounts->is_running)
        live_allocs_resize(accounts->pools, pool, pool_weight(pool, record->used_blocks));
    return true;
}

static bool resync_mapped_block(void *context, const struct map_key *key, const void *end)
{
    struct image_accounts *accounts = accounts_of(context, key->image);
    if (accounts)
        g_array_append_vals(accounts->mapped_blocks, &(struct range){key->address, *(const uint64_t *)end},
                            1);
    return accounts != NULL;
}

/* Tells each page tracker which of its ranges are blocks that malloc mapped. After a lost event, the pages of
 * such a block could otherwise count twice, and pages that took its place not at all. */
static void resync_mapped_blocks(struct recorder *recorder, bool has_losses)
{
    for (guint i = 0; i < recorder->accounts->len; i++)
        ((struct image_accounts *)recorder->accounts->pdata[i])->mapped_blocks = ranges_new();
    bool has_all = bpf_handle_visit_mapped_blocks(recorder->bpf, resync_mapped_block, recorder);
    for (guint i = 0; i < recorder->accounts->len; i++) {
        struct image_accounts *accounts = recorder->accounts->pdata[i];
        g_autoptr(GArray) ranges = g_steal_pointer(&accounts->mapped_blocks);
        if (has_losses)
            page_tracker_recover(accounts->tracker, ranges, has_all && !accounts->has_claimed_pages,
                                 sample_stacks_lost(recorder->stacks));
    }
}

void recorder_resync(struct recorder *recorder, uint64_t consumed_ns, bool has_losses)
{
    assert_collect_locked();
    recorder->consumed_ns = consumed_ns;
    for (guint i = 0; i < recorder->accounts->len; i++) {
        struct image_accounts *accounts = recorder->accounts->pdata[i];
        accounts->is_running = image_is_running(recorder, accounts->image);
    }
    resync_mapped_blocks(recorder, has_losses);
    bool has_all_blocks = bpf_handle_visit_blocks(recorder->bpf, resync_block, recorder);
    bool has_all_gpu_blocks =
        !recorder->gpus || bpf_handle_visit_gpu_blocks(recorder->bpf, resync_gpu_block, recorder);
    bool has_all_pools = bpf_handle_visit_pools(recorder->bpf, resync_pool, recorder);
    for (guint i = 0; i < recorder->accounts->len; i++) {
        struct image_accounts *accounts = recorder->accounts->pdata[i];
        if (has_all_blocks)
            live_allocs_drop_unconfirmed(accounts->blocks);
        if (has_all_gpu_blocks && accounts->gpu)
            live_allocs_drop_unconfirmed(gpu_process_blocks(accounts->gpu));
        if (has_all_pools)
            live_allocs_drop_unconfirmed(accounts->pools);
    }
    recorder->wants_resync = !has_all_blocks || !has_all_gpu_blocks || !has_all_pools;
    /* A new block may have taken over a downsampled record just before it was deleted, so look once more. */
    recorder->wants_resync |= recorder->is_nearly_full;
    recorder->is_nearly_full = false;
    downsample_blocks_if_nearly_full(recorder);
}

bool recorder_is_nearly_full(const struct recorder *recorder)
{
    assert_collect_locked();
    return recorder->is_nearly_full;
}

bool recorder_wants_resync(const struct recorder *recorder)
{
    assert_collect_locked();
    return recorder->wants_resync;
}
