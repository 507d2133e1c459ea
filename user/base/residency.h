/*
 * The result of one page poll of one process: which of the sampled pages are in memory or in swap, and how
 * the allocators use them. proc/pagemap creates it, malloc/glibc_heap and python/pools add to it, and the
 * ledger reads it.
 *
 * A struct residency is not thread-safe: one thread at a time may use each.
 */
#pragma once

#include <stdbool.h>

#include "base/cleanup.h"
#include "base/ranges.h"

enum page_backing {
    PAGE_PRIVATE, /* anonymous memory, including private copies of a file's pages */
    PAGE_SHARED,  /* shared memory, tmpfs or a driver's memory, which the kernel cannot just drop */
    PAGE_FILE,    /* page cache, which the kernel can reclaim */
};

/* One sampled page. */
struct resident_page {
    uint64_t address;
    /*
     * Identifies the page, and is equal in processes that share it. For a private page this is the page frame
     * number or swap entry. For a page of a file it is the number by which the page was sampled.
     */
    uint64_t frame;
    struct range mapping; /* the mapping that contains the page */
    enum page_backing backing;
    /*
     * If the page were part of a pymalloc pool, how many of that pool's pages are in memory or in swap. It is
     * 0 if the pool's header is not in memory.
     */
    uint16_t pool_resident_pages;
    uint16_t free_bytes; /* the part of the page that its allocator holds as free; an estimate for a pool */
    bool is_heap;        /* it is in one of glibc's heaps, or in a pymalloc pool */
    bool is_pool;        /* it is in a pymalloc pool */
};

struct residency {
    uint64_t started_ns; /* when the poll began, on the monotonic clock */
    GArray *pages;       /* of struct resident_page, sorted by address */
    GArray *anonymous;   /* range set: the private anonymous mappings, except [heap] */
    GArray *heap;        /* range set: glibc's heaps */
    GArray *free_chunks; /* range set: the free chunks in those heaps */
    uint32_t pool_bytes; /* the size of a pymalloc pool, or 0 if the poll does not look for pools */
    bool has_swap;       /* some of the process's memory is in swap */
    bool
        stopped_near_oom; /* the poll stopped because an OOM kill was near, so the result must be discarded */
    gint64 timeout_us;    /* how long the poll waits for that risk to pass before it stops */
};

/* Returns an empty result that starts at this moment. The caller owns it. residency_free() accepts NULL. */
static inline struct residency *residency_new(void)
{
    struct residency *residency = g_new(struct residency, 1);
    *residency = (struct residency){
        .started_ns = g_get_monotonic_time() * 1000,
        .pages = g_array_new(FALSE, FALSE, sizeof(struct resident_page)),
        .anonymous = ranges_new(),
        .heap = ranges_new(),
        .free_chunks = ranges_new(),
    };
    return residency;
}

static inline void residency_free(struct residency *residency)
{
    if (!residency)
        return;
    g_array_unref(residency->pages);
    g_array_unref(residency->anonymous);
    g_array_unref(residency->heap);
    g_array_unref(residency->free_chunks);
    g_free(residency);
}
DEFINE_SCOPED(residency)
