/*
 * Downsampling: a second round of sampling that makes room when the table of sampled live blocks is nearly
 * full.
 *
 * Each level halves the probability that a sampled block is kept, and doubles the size from which every block
 * is kept. A hash of the block decides, so BPF and user space make the same choice, and a higher level keeps
 * only blocks that the lower levels kept. A block's "halvings" are the number of times that its probability
 * has been halved: a survivor counts for 2^halvings samples. Any thread may call these functions.
 */
#pragma once

#include <stdbool.h>

#include "hash.h"

#define DOWNSAMPLING_MAX 24 /* the highest level */

/*
 * Returns the halvings for a block of `size` bytes at this level: `level` for a block smaller than twice the
 * sample interval, one fewer for each doubling of the size, and 0 from `interval << level` bytes up.
 */
static inline __u32 downsampling_halvings(__u64 size, __u32 interval, __u32 level)
{
    __u32 halvings = 0;
    /*
     * Counts each i with i < level and size < (interval << level) >> i. It uses sign bits, because a branch
     * would multiply the paths that the BPF verifier must check.
     */
    for (__u32 i = 0; i < DOWNSAMPLING_MAX; i++)
        halvings += ((size - (((__u64)interval << level) >> i)) & ((__u64)i - level)) >> 63;
    return halvings;
}

/*
 * Returns whether a block survives `halvings` halvings in all, given that it has survived the first
 * `earlier_halvings` of them, either by this test or in the shim. The address and the allocation time
 * together identify the block.
 */
static inline bool survives_downsampling(__u64 address, __u64 allocated_ns, __u32 earlier_halvings,
                                         __u32 halvings)
{
    return !((hash_mix(hash_mix(address, 0), allocated_ns) & ((1ULL << halvings) - 1)) >> earlier_halvings);
}
