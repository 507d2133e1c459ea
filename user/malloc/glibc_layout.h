/*
 * The layout of glibc's malloc structures in a 64-bit target, from malloc/malloc.c and malloc/arena.c.
 * Pointers are addresses in the target, so they are declared as integers.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "glibc_chunk.h"

/*
 * glibc's HEAP_MAX_SIZE: the size and the alignment of the addresses that each heap of a non-main arena
 * reserves.
 */
#define THREAD_HEAP_BYTES (64ULL << 20)
#define HEAP_HEADER_BYTES_MAX 64
/* From glibc 2.43, this flag can be set in the `previous_size` of a chunk that has its own mapping. */
#define MAPPED_WITH_HUGE_PAGES 1ULL
/* How far the main heap is taken to have grown at most, since the mappings were listed. */
#define MAIN_HEAP_GROWTH_BYTES (1ULL << 30)
/* The shift in glibc's PROTECT_PTR, which does not depend on the page size. */
#define SAFE_LINKING_SHIFT 12
#define FAST_BINS 10
#define BINS 127

/* A free chunk's `fd` and `bk`. */
struct glibc_links {
    uint64_t forward, backward;
};

/* The start of struct malloc_state in glibc 2.27 to 2.42. */
struct old_arena_head {
    int32_t mutex, flags, has_fast_chunks;
    uint64_t fast_bins[FAST_BINS];
};

/* The start of struct malloc_state from glibc 2.43, which has no fastbins. */
struct new_arena_head {
    int32_t mutex, flags;
};

/* The rest of struct malloc_state, which follows either start. */
struct glibc_arena {
    uint64_t top, last_remainder;
    struct glibc_links bins[BINS]; /* the unsorted bin, then the others from the smallest size up */
    uint32_t bin_map[4];
    uint64_t next, next_free, attached_threads, system_bytes, most_system_bytes;
};

/*
 * struct malloc_chunk. The links exist only in a free chunk: in an allocated one, the caller's block starts
 * there.
 */
struct glibc_chunk {
    uint64_t previous_size, size;
    struct glibc_links links;
};

/* The start of heap_info, which begins each heap of a non-main arena. */
struct heap_header {
    uint64_t arena, previous, size;
};

/* Returns the offset of struct glibc_arena in struct malloc_state. */
static inline uint64_t arena_head_bytes(bool has_fast_bins)
{
    return has_fast_bins ? sizeof(struct old_arena_head) : sizeof(struct new_arena_head);
}

/*
 * Returns whether `header`, which was read at the address `heap`, is a plausible heap_info. Such a heap is
 * aligned to THREAD_HEAP_BYTES. Its arena lies right after the header of the arena's first heap, which is the
 * only heap with no previous one.
 */
static inline bool is_thread_heap(uint64_t heap, const struct heap_header *header)
{
    uint64_t offset = header->arena % THREAD_HEAP_BYTES;
    bool is_first = header->arena - offset == heap;
    return heap % THREAD_HEAP_BYTES == 0 && offset >= sizeof(*header) && offset <= HEAP_HEADER_BYTES_MAX &&
           is_first == !header->previous && header->previous % THREAD_HEAP_BYTES == 0 &&
           header->size - 1 < THREAD_HEAP_BYTES;
}
