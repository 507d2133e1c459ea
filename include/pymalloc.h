/* The pools of CPython's small-object allocator, as Objects/obmalloc.c lays them out. */
#pragma once

#include <stdbool.h>

#include "hash.h"

/* From 3.10. Before that they are a quarter of the size. */
#define USUAL_POOL_BYTES (1U << 14)
#define POOLS_PER_ARENA 64ULL
#define POOL_SIZE_CLASSES 32
#define POOL_ALIGNMENT 16

struct pool_header {
    __u32 used_blocks;
    __u32 padding;
    __u64 free_list, next, previous;
    __u32 arena_index;
    __u32 size_class;
    __u32 unused_offset;
    __u32 last_offset;
};

/* The size of the pool's blocks, or 0 if this is no pool header. */
static inline __u32 pool_block_bytes(const struct pool_header *header, __u32 pool_bytes)
{
    if (header->size_class >= POOL_SIZE_CLASSES)
        return 0;
    __u32 bytes = (header->size_class + 1) * POOL_ALIGNMENT;
    bool fits = (__u64)header->used_blocks * bytes <= pool_bytes - sizeof(*header);
    return fits && header->last_offset == pool_bytes - bytes ? bytes : 0;
}

/* One pool in 2^thinning is followed. Each level's pools are a subset of the level before. */
static inline bool pool_is_followed(__u64 address, __u32 downsampling)
{
    return (hash_mix(address, 0) & ((1ULL << downsampling) - 1)) == 0;
}

/* Pools are aligned to their size, and arenas only to a page. */
static inline __u64 pool_of_block(__u64 block, __u32 pool_bytes)
{
    return block & -(__u64)pool_bytes;
}

static inline __u64 arena_first_pool(__u64 arena, __u32 pool_bytes)
{
    return pool_of_block(arena + pool_bytes - 1, pool_bytes);
}

static inline bool arena_holds_pool(__u64 arena, __u64 pool, __u32 pool_bytes)
{
    return pool + pool_bytes <= arena + POOLS_PER_ARENA * pool_bytes;
}
