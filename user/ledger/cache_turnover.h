/*
 * Estimates how many of the live blocks of a size only replace older blocks of that size, as in a cache that
 * was already full at the attach.
 *
 * Such a cache looks like a leak in the samples, because frees of blocks from before the attach are not seen.
 * The exact counts of size_classes.h do include those frees. The module has no state of its own, so any
 * thread may use its own struct size_counts.
 */
#pragma once

#include "size_classes.h"

#include <stdint.h>

/* Numbers of blocks in each size class. Start from zeros, fill in `gained`, and add each live sample. */
struct size_counts {
    int64_t gained[SIZE_CLASSES]; /* exact: chunks allocated less chunks freed since the attach */
    double held[SIZE_CLASSES];    /* estimated from the samples: live blocks allocated since the attach */
};

/* Adds a sample that represents `bytes` in blocks of `block_bytes` each. Uncounted sizes are ignored. */
void size_counts_add(struct size_counts *counts, uint64_t block_bytes, uint64_t bytes);

/*
 * Returns the fraction, from 0 to 1, of the live blocks of this size that replace older ones. It is 0 for a
 * size that is not counted. Call it after all samples have been added.
 */
double replacing_share(const struct size_counts *counts, uint64_t block_bytes);
