#include "collect/downsample.h"

#include <math.h>

#include "base/units.h"
#include "ledger/block_downsample.h"
#include "python/pools.h"

uint32_t count_blocks(const struct recorder *recorder)
{
    uint32_t count = 0;
    for (guint i = 0; i < recorder->accounts->len; i++)
        count += live_allocs_count(((struct image_accounts *)recorder->accounts->pdata[i])->blocks);
    return count;
}

void note_block_downsampling(struct recorder *recorder, uint32_t level)
{
    if (level <= recorder->highest_block_downsampling)
        return;
    recorder->highest_block_downsampling = level;
    message_queue_post(
        recorder->messages,
        "note: so many sampled blocks are live that only some are kept now, as with --sample %s; "
        "totals have a larger error, and no bias",
        as_size((double)downsampled_interval(recorder, level)).text);
}

/* A map that is NEARLY_FULL is downsampled to AFTER_DOWNSAMPLING. Under MOSTLY_EMPTY, sampling gets denser.
 */
#define NEARLY_FULL(capacity) ((capacity) / 4 * 3)
#define AFTER_DOWNSAMPLING(capacity) ((capacity) / 8 * 5)
#define MOSTLY_EMPTY(capacity) ((capacity) / 4)

static void downsample_host_blocks(struct recorder *recorder)
{
    uint32_t capacity = bpf_handle_blocks_max(recorder->bpf);
    if (count_blocks(recorder) < NEARLY_FULL(capacity) || recorder->block_downsampling == DOWNSAMPLING_MAX)
        return;
    /* One level may not be enough, because it keeps all blocks that are far larger than the interval. */
    while (count_blocks(recorder) > AFTER_DOWNSAMPLING(capacity) &&
           recorder->block_downsampling < DOWNSAMPLING_MAX) {
        bpf_handle_set_block_downsampling(recorder->bpf, ++recorder->block_downsampling);
        for (guint i = 0; i < recorder->accounts->len; i++)
            blocks_downsample(((struct image_accounts *)recorder->accounts->pdata[i])->blocks,
                              recorder->settings.sample_interval, recorder->block_downsampling);
    }
    recorder->wants_resync = recorder->is_nearly_full = true;
    note_block_downsampling(recorder, recorder->block_downsampling);
}

static void downsample_gpu_blocks(struct recorder *recorder)
{
    uint32_t capacity = bpf_handle_gpu_blocks_max(recorder->bpf),
             level = gpu_ledger_downsampling(recorder->gpus);
    if (gpu_ledger_count_blocks(recorder->gpus) < NEARLY_FULL(capacity) || level == DOWNSAMPLING_MAX)
        return;
    bool is_highest = false;
    while (gpu_ledger_count_blocks(recorder->gpus) > AFTER_DOWNSAMPLING(capacity) &&
           level < DOWNSAMPLING_MAX) {
        bpf_handle_set_gpu_downsampling(recorder->bpf, ++level);
        is_highest = gpu_ledger_set_downsampling(recorder->gpus, level);
    }
    recorder->wants_resync = recorder->is_nearly_full = true;
    if (is_highest)
        message_queue_post(
            recorder->messages,
            "note: so many GPU blocks are live that those under %s are sampled now; their totals have an "
            "error, and no bias",
            as_size(ldexp(GPU_BLOCK_BYTES_MIN, (int)level)).text);
}

void downsample_blocks_if_nearly_full(struct recorder *recorder)
{
    recorder->blocks_added = 0;
    downsample_host_blocks(recorder);
    if (recorder->gpus)
        downsample_gpu_blocks(recorder);
}

void relax_block_downsampling(struct recorder *recorder)
{
    if (recorder->wants_resync)
        return;
    if (recorder->block_downsampling &&
        count_blocks(recorder) < MOSTLY_EMPTY(bpf_handle_blocks_max(recorder->bpf)))
        bpf_handle_set_block_downsampling(recorder->bpf, --recorder->block_downsampling);
    uint32_t gpu_level = recorder->gpus ? gpu_ledger_downsampling(recorder->gpus) : 0;
    if (gpu_level &&
        gpu_ledger_count_blocks(recorder->gpus) < MOSTLY_EMPTY(bpf_handle_gpu_blocks_max(recorder->bpf))) {
        gpu_ledger_set_downsampling(recorder->gpus, gpu_level - 1);
        bpf_handle_set_gpu_downsampling(recorder->bpf, gpu_level - 1);
    }
}

uint32_t count_pools(const struct recorder *recorder)
{
    uint32_t count = 0;
    for (guint i = 0; i < recorder->accounts->len; i++)
        count += live_allocs_count(((struct image_accounts *)recorder->accounts->pdata[i])->pools);
    return count;
}

void downsample_pools_if_nearly_full(struct recorder *recorder)
{
    if (count_pools(recorder) <= POOLS_SAMPLED_MAX)
        return;
    bpf_handle_set_pool_downsampling(recorder->bpf, ++recorder->pool_downsampling);
    recorder->pool_downsampling_min = recorder->pool_downsampling;
    for (guint i = 0; i < recorder->accounts->len; i++)
        pools_downsample(((struct image_accounts *)recorder->accounts->pdata[i])->pools,
                         recorder->pool_downsampling);
    recorder->wants_resync = true;
}
