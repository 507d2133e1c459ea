/*
 * Downsamples the live blocks that user space has recorded, by the same rule that BPF applies to new blocks
 * (see downsampling.h). Not thread-safe: the caller holds the collect lock.
 */
#pragma once

#include "ledger/live_allocs.h"

/*
 * Drops the blocks that do not survive this downsampling level, and raises the weights of the others so that
 * the totals stay unbiased. `sample_interval` is in bytes. Pointers to dropped blocks become invalid.
 */
void blocks_downsample(struct live_allocs *blocks, uint32_t sample_interval, uint32_t level);
