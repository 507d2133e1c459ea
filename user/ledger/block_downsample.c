#include "ledger/block_downsample.h"

#include "downsampling.h"

/* Drops and gains alternate at random, so no line passes through a deep dip or a high peak. */
void blocks_thin(struct holdings *blocks, uint32_t sample_interval, uint32_t level)
{
    g_autoptr(GPtrArray) all = holdings_list(blocks);
    for (guint i = 0; i < all->len; i++) {
        struct holding *block = all->pdata[i];
        uint32_t halvings = thinning_halvings(block->unit_bytes, sample_interval, level);
        if (!survives_thinning(block->address, block->born_ns, block->halvings, halvings)) {
            holdings_drop(blocks, block->address);
            continue;
        }
        for (; block->halvings < halvings; block->halvings++)
            holdings_double(blocks, block);
    }
}
