/*
 * glibc's larger chunks are counted by size, up at each allocation and down at each free, sampled or not. The
 * frees of blocks that are older than the attach count too, so a full cache leaves its size's count level.
 */
#pragma once

#include <linux/types.h>

#include "glibc_chunk.h"

#define CLASSED_BITS_MIN 11
#define CLASSED_BITS_MAX 36
#define CLASS_STEP_BITS 5
#define SIZE_CLASSES ((CLASSED_BITS_MAX - CLASSED_BITS_MIN) << CLASS_STEP_BITS)
/* Threads on different processors count in different cache lines. */
#define CLASS_STRIPES 8

/* Blocks from this size may have a mapping of their own. glibc's threshold is 128 KiB, unless it is tuned. */
#define MAPPED_BLOCK_BYTES_MIN (32U << 10)

/* A chunk can be larger, by what was too small to split off. */
static inline __u64 least_chunk_bytes(__u64 requested)
{
    return (requested + sizeof(__u64) + CHUNK_ALIGNMENT_MASK) & ~CHUNK_ALIGNMENT_MASK;
}

/* Classes are 2 to 3% wide. SIZE_CLASSES for a size that is not counted. */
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
