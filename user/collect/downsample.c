/* Samples blocks and pools more sparsely when there are too many of them. */
#include <math.h>

#include "base/units.h"
#include "collect/recorder_state.h"
#include "ledger/block_downsample.h"
#include "python/pools.h"

static uint32_t count_blocks(const struct recorder *recorder)
{
    uint32_t count = 0;
    for (guint i = 0; i < recorder->books->len; i++)
        count += holdings_count(((struct books *)recorder->books->pdata[i])->blocks);
    return count;
}

void note_block_thinning(struct recorder *recorder, uint32_t level)
{
    if (level <= recorder->highest_block_thinning)
        return;
    recorder->highest_block_thinning = level;
    notices_post(recorder->notices,
                 "note: so many sampled blocks are live that only some are kept now, as with --sample %s; "
                 "totals have a larger error, and no bias",
                 as_size((double)thinned_interval(recorder, level)).text);
}

/* A map is thinned to the second share of its room when it reaches the first, and less again under the third.
 */
#define CROWDED(room) ((room) / 4 * 3)
#define THINNED(room) ((room) / 8 * 5)
#define ROOMY(room) ((room) / 4)

static void thin_host_blocks(struct recorder *recorder)
{
    uint32_t room = kernel_blocks_max(recorder->kernel);
    if (count_blocks(recorder) < CROWDED(room) || recorder->block_thinning == THINNING_MAX)
        return;
    /* A level does nothing to blocks that are far larger than the interval. */
    while (count_blocks(recorder) > THINNED(room) && recorder->block_thinning < THINNING_MAX) {
        kernel_set_block_thinning(recorder->kernel, ++recorder->block_thinning);
        for (guint i = 0; i < recorder->books->len; i++)
            blocks_thin(((struct books *)recorder->books->pdata[i])->blocks,
                        recorder->settings.sample_interval, recorder->block_thinning);
    }
    recorder->wants_audit = recorder->is_crowded = true;
    note_block_thinning(recorder, recorder->block_thinning);
}

static void thin_gpu_blocks(struct recorder *recorder)
{
    uint32_t room = kernel_gpu_blocks_max(recorder->kernel), level = gpu_ledger_thinning(recorder->gpus);
    if (gpu_ledger_count_blocks(recorder->gpus) < CROWDED(room) || level == THINNING_MAX)
        return;
    bool is_highest = false;
    while (gpu_ledger_count_blocks(recorder->gpus) > THINNED(room) && level < THINNING_MAX) {
        kernel_set_gpu_thinning(recorder->kernel, ++level);
        is_highest = gpu_ledger_set_thinning(recorder->gpus, level);
    }
    recorder->wants_audit = recorder->is_crowded = true;
    if (is_highest)
        notices_post(
            recorder->notices,
            "note: so many GPU blocks are live that those under %s are sampled now; their totals have an "
            "error, and no bias",
            as_size(ldexp(GPU_BLOCK_BYTES_MIN, (int)level)).text);
}

/* The room that is left takes what comes until an audit has deleted the records. */
void thin_blocks_if_crowded(struct recorder *recorder)
{
    recorder->blocks_added = 0;
    thin_host_blocks(recorder);
    if (recorder->gpus)
        thin_gpu_blocks(recorder);
}

/* Each block keeps its own weight, so new ones can be sampled more densely again. */
void relax_block_thinning(struct recorder *recorder)
{
    if (recorder->wants_audit)
        return;
    if (recorder->block_thinning && count_blocks(recorder) < ROOMY(kernel_blocks_max(recorder->kernel)))
        kernel_set_block_thinning(recorder->kernel, --recorder->block_thinning);
    uint32_t gpu_level = recorder->gpus ? gpu_ledger_thinning(recorder->gpus) : 0;
    if (gpu_level &&
        gpu_ledger_count_blocks(recorder->gpus) < ROOMY(kernel_gpu_blocks_max(recorder->kernel))) {
        gpu_ledger_set_thinning(recorder->gpus, gpu_level - 1);
        kernel_set_gpu_thinning(recorder->kernel, gpu_level - 1);
    }
}

uint32_t count_pools(const struct recorder *recorder)
{
    uint32_t count = 0;
    for (guint i = 0; i < recorder->books->len; i++)
        count += holdings_count(((struct books *)recorder->books->pdata[i])->pools);
    return count;
}

/* Bounds the kernel's map and the cost of a poll. */
void thin_pools_if_crowded(struct recorder *recorder)
{
    if (count_pools(recorder) <= POOLS_FOLLOWED_MAX)
        return;
    kernel_set_pool_thinning(recorder->kernel, ++recorder->pool_thinning);
    for (guint i = 0; i < recorder->books->len; i++)
        pools_thin(((struct books *)recorder->books->pdata[i])->pools, recorder->pool_thinning);
    recorder->wants_audit = true;
}
