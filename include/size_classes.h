/*
 * Size classes for counting glibc's chunks of 2 KiB or more. A class's count goes up at each allocation and
 * down at each free, whether or not the block is sampled.
 *
 * Frees of blocks from before the attach are counted too. So a full cache, which frees an old block for each
 * new one, leaves its class's count unchanged, while a leak raises it. Any thread may call these functions.
 */
#pragma once

#include <linux/types.h>

#include "glibc_chunk.h"

/* Chunks from 2^CLASSED_BITS_MIN bytes up to, but not including, 2^CLASSED_BITS_MAX bytes are counted. */
#define CLASSED_BITS_MIN 11
#define CLASSED_BITS_MAX 36
/* Each power of two is divided into 2^CLASS_STEP_BITS classes, so a class is 2 to 3% wide. */
#define CLASS_STEP_BITS 5
#define SIZE_CLASSES ((CLASSED_BITS_MAX - CLASSED_BITS_MIN) << CLASS_STEP_BITS)
/* Each count is split into stripes, so that CPUs rarely contend for a cache line. */
#define CLASS_STRIPES 8

/*
 * A block of at least this size is checked for having a mapping of its own. glibc's mmap threshold starts at
 * 128 KiB, but a program can lower it.
 */
#define MAPPED_BLOCK_BYTES_MIN (32U << 10)

/*
 * Returns the size of the smallest chunk that can serve a request. The real chunk can be larger, by a
 * remainder that was too small to split off.
 */
static inline __u64 min_chunk_bytes(__u64 requested)
{
    return (requested + sizeof(__u64) + CHUNK_ALIGNMENT_MASK) & ~CHUNK_ALIGNMENT_MASK;
}

/* Returns the class of a chunk, or SIZE_CLASSES for a size that is not counted. */
static inline __u32 size_class(__u64 chunk_bytes)
{
    if (chunk_bytes < 1ULL << CLASSED_BITS_MIN || chunk_bytes >= 1ULL << CLASSED_BITS_MAX)
        return SIZE_CLASSES;
    __u64 steps = chunk_bytes >> (CLASSED_BITS_MIN - CLASS_STEP_BITS);
    __u32 octave = 0;
    for (__u32 shift = 16; shift; shift /= 2) {
        if (steps >> shift >= 1U << CLASS_STEP_BITS) {
            steps >>= shift;
            octave += shift;
        }
    }
    return (octave << CLASS_STEP_BITS) + steps - (1U << CLASS_STEP_BITS);
}
