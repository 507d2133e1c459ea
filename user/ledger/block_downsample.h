/* The daemon's half of thinning.h. */
#pragma once

#include "ledger/live_allocs.h"

/* Drops the blocks that do not survive this level, and has each of the rest stand for as much more. */
void blocks_downsample(struct live_allocs *blocks, uint32_t sample_interval, uint32_t level);
