#include "ledger/block_downsample.h"

#include "downsampling.h"

/*
 * This drops and reweights in one pass, in hash order. Decreases and increases are therefore mixed at random,
 * and no line's timeline shows a false dip or peak.
 */
void blocks_downsample(struct live_allocs *blocks, uint32_t sample_interval, uint32_t level)
{
    g_autoptr(GPtrArray) all = live_allocs_list(blocks);
    for (guint i = 0; i < all->len; i++) {
        struct live_alloc *block = all->pdata[i];
        uint32_t halvings = downsampling_halvings(block->unit_bytes, sample_interval, level);
        if (!survives_downsampling(block->address, block->allocated_ns, block->halvings, halvings)) {
            live_allocs_drop(blocks, block->address);
            continue;
        }
        for (; block->halvings < halvings; block->halvings++)
            live_allocs_double(blocks, block);
    }
}
