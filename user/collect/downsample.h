/*
 * Samples blocks and pools more sparsely when a BPF map is nearly full, so that the map never has to drop an
 * entry. The samples that remain get more weight, and the totals stay unbiased. The caller holds the collect
 * lock.
 */
#pragma once

#include "collect/recorder_state.h"

/* These return how many blocks and pools the recorder follows, over all processes. */
uint32_t count_blocks(const struct recorder *recorder);
uint32_t count_pools(const struct recorder *recorder);

/* Halves the followed pools if there are too many. That bounds the BPF map and the cost of a pool poll. */
void downsample_pools_if_nearly_full(struct recorder *recorder);

/* Downsamples the host's or the GPUs' blocks if their map is nearly full, and asks for a resync, which
 * deletes the dropped records. The rest of the map takes new blocks until then. */
void downsample_blocks_if_nearly_full(struct recorder *recorder);

/* Tells the user about a level that is the highest so far. The profiler or a shim may have chosen it. */
void note_block_downsampling(struct recorder *recorder, uint32_t level);

/* Samples new blocks one level more densely if their map has emptied. Older blocks keep their own weights. */
void relax_block_downsampling(struct recorder *recorder);
