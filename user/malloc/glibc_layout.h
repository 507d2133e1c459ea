/* The structures of glibc's malloc/malloc.c and arena.c. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "glibc_chunk.h"

#define THREAD_HEAP_BYTES (64ULL << 20)
#define HEAP_HEADER_BYTES_MAX 64
/* In the `previous_size` of a mapped chunk, from glibc 2.43. */
#define MAPPED_WITH_HUGE_PAGES 1ULL
#define FAST_BINS 10
#define BINS 127

struct glibc_links {
    uint64_t forward, backward;
};

/* How struct malloc_state starts from glibc 2.27, and from 2.43. */
struct old_arena_head {
    int32_t mutex, flags, has_fast_chunks;
    uint64_t fast_bins[FAST_BINS];
};

struct new_arena_head {
    int32_t mutex, flags;
};

/* How it goes on. */
struct glibc_arena {
    uint64_t top, last_remainder;
    struct glibc_links bins[BINS]; /* unsorted, then from the smallest chunks up */
    uint32_t bin_map[4];
    uint64_t next, next_free, attached_threads, system_bytes, most_system_bytes;
};

struct glibc_chunk {
    uint64_t previous_size, size;
    struct glibc_links links;
};

struct heap_header {
    uint64_t arena, previous, size;
};

static inline uint64_t head_bytes(bool has_fast_bins)
{
    return has_fast_bins ? sizeof(struct old_arena_head) : sizeof(struct new_arena_head);
}

/* A thread's heap is aligned to its greatest size, and names an arena that follows such a heap's header. */
static inline bool is_thread_heap(uint64_t heap, const struct heap_header *header)
{
    uint64_t offset = header->arena % THREAD_HEAP_BYTES;
    bool is_first = header->arena - offset == heap;
    return heap % THREAD_HEAP_BYTES == 0 && offset >= sizeof(*header) && offset <= HEAP_HEADER_BYTES_MAX &&
           is_first == !header->previous && header->previous % THREAD_HEAP_BYTES == 0 &&
           header->size - 1 < THREAD_HEAP_BYTES;
}
