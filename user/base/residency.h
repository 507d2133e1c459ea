/* What a survey finds in one process: the sampled pages that exist, and what the allocators do with them. */
#pragma once

#include <stdbool.h>

#include "base/cleanup.h"
#include "base/ranges.h"

enum page_backing {
    PAGE_PRIVATE,
    PAGE_SHARED,
    PAGE_FILE,
};

struct resident_page {
    uint64_t address;
    /* Equal in processes that share the page. For a page of a file, the number that it was sampled by. */
    uint64_t frame;
    struct range mapping;
    enum page_backing backing;
    uint16_t pool_resident_pages; /* of the pool that would hold it; 0 if its header is not in memory */
    uint16_t free_bytes;
    bool is_heap, is_pool;
};

struct residency {
    uint64_t started_ns;
    GArray *pages;       /* of struct resident_page, by address */
    GArray *anonymous;   /* ranges: private mappings of no file */
    GArray *heap;        /* ranges: glibc's heaps */
    GArray *free_chunks; /* ranges within those */
    uint32_t pool_bytes; /* 0 if pools were not looked for */
    bool has_swap;
    bool is_held_off;  /* the process came near a limit on memory, so the survey stopped, and is of no use */
    gint64 timeout_us; /* how long it waits before that */
};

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
