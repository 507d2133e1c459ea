/*
 * The pools of pymalloc, CPython's small-object allocator, as Objects/obmalloc.c lays them out. An arena is a
 * mapping that is divided into pools, and a pool holds blocks of one size. Any thread may call these
 * functions.
 */
#pragma once

#include <stdbool.h>

#include "hash.h"

/* The size of a pool from CPython 3.10. Earlier versions use a quarter of it. */
#define USUAL_POOL_BYTES (1U << 14)
#define POOLS_PER_ARENA 64ULL
#define POOL_SIZE_CLASSES 32
#define POOL_ALIGNMENT 16 /* block sizes are multiples of this */

/* The start of every pool. CPython's struct has the same name. */
struct pool_header {
    __u32 used_blocks;
    __u32 padding;
    __u64 free_list, next, previous;
    __u32 arena_index;
    __u32 size_class;
    __u32 unused_offset; /* nextoffset: the first block that has never been used */
    __u32 last_offset;   /* maxnextoffset: the pool's size less one block */
};

/* Returns the size of the pool's blocks, or 0 if the bytes are not a valid pool header. */
static inline __u32 pool_block_bytes(const struct pool_header *header, __u32 pool_bytes)
{
    if (header->size_class >= POOL_SIZE_CLASSES)
        return 0;
    __u32 bytes = (header->size_class + 1) * POOL_ALIGNMENT;
    bool fits = (__u64)header->used_blocks * bytes <= pool_bytes - sizeof(*header);
    return fits && header->last_offset == pool_bytes - bytes ? bytes : 0;
}

/*
 * Returns whether the pool at this address is sampled. One pool in 2^downsampling is, and the pools of each
 * level are a subset of those of the level below.
 */
static inline bool pool_is_sampled(__u64 address, __u32 downsampling)
{
    return (hash_mix(address, 0) & ((1ULL << downsampling) - 1)) == 0;
}

/* Returns the address of the pool that contains a block. Pools are aligned to their size. */
static inline __u64 pool_of_block(__u64 block, __u32 pool_bytes)
{
    return block & -(__u64)pool_bytes;
}

/* Returns the address of an arena's first pool. Arenas are aligned only to a page. */
static inline __u64 arena_first_pool(__u64 arena, __u32 pool_bytes)
{
    return pool_of_block(arena + pool_bytes - 1, pool_bytes);
}

/* Returns whether a pool that starts in or after the arena also ends within it. */
static inline bool arena_holds_pool(__u64 arena, __u64 pool, __u32 pool_bytes)
{
    return pool + pool_bytes <= arena + POOLS_PER_ARENA * pool_bytes;
}
