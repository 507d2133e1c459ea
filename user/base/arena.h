/*
 * An allocator for many small blocks that are all freed together. It wraps glibc's obstack, and has nothing
 * to do with the arenas of malloc or pymalloc.
 *
 * An arena is not thread-safe: one thread at a time may use each. Allocation aborts the program if memory
 * runs out.
 */
#pragma once

#include <obstack.h>
#include <string.h>

#include "base/cleanup.h"

#define obstack_chunk_alloc g_malloc
#define obstack_chunk_free g_free
#define ARENA_CHUNK_BYTES (64 << 10)

struct arena {
    struct obstack blocks;
};

/* Returns an empty arena, which the caller owns. */
static inline struct arena *arena_new(void)
{
    struct arena *arena = g_new(struct arena, 1);
    obstack_begin(&arena->blocks, ARENA_CHUNK_BYTES);
    return arena;
}

/* Frees the arena and every block that was allocated from it. `arena` may be NULL. */
static inline void arena_free(struct arena *arena)
{
    if (arena)
        obstack_free(&arena->blocks, NULL);
    g_free(arena);
}
DEFINE_SCOPED(arena)

/* Returns an uninitialised block, which the arena owns. `bytes` must be less than 2 GiB. */
static inline void *arena_allocate(struct arena *arena, size_t bytes)
{
    return obstack_alloc(&arena->blocks, bytes);
}

/* Returns a copy of `data`, which the arena owns. */
static inline void *arena_copy(struct arena *arena, const void *data, size_t bytes)
{
    return memcpy(arena_allocate(arena, bytes), data, bytes);
}
