/*
 * Chooses which pages to track. At a given level, exactly one page is sampled in each aligned run of 2^level
 * pages.
 *
 * The choice is a hash of the page number, so BPF, user space and a forked child all sample the same pages,
 * and the pages of each level are a subset of those of the level below. Any thread may call these functions.
 */
#pragma once

#include <stdbool.h>

#include "hash.h"

/*
 * The unit in which the profiler samples, reads and counts memory. It is the smallest page of any kernel, and
 * a larger page of the kernel's counts as several of these. base/page_size.h has the kernel's own size.
 */
#define PAGE_BYTES 4096ULL
#define PAGE_LEVEL_MAX 24

/* A huge page takes the place of one page table, which is one page of 8-byte entries. */
static inline __u64 pages_per_huge_page(__u64 kernel_page_bytes)
{
    return kernel_page_bytes / sizeof(__u64);
}

/* Returns which half (0 or 1) of the aligned run of 2^(bit + 1) pages around `page` has the run's sample. */
static inline __u64 sampled_half(__u64 page, __u32 bit)
{
    return hash_mix(page >> bit >> 1, (__u64)bit << 56) & 1;
}

/* Returns whether the page with this number is sampled at this level. */
static inline bool page_is_sampled(__u64 page, __u32 level)
{
    for (__u32 bit = 0; bit < level && bit < PAGE_LEVEL_MAX; bit++) {
        if ((page >> bit & 1) != sampled_half(page, bit))
            return false;
    }
    return true;
}

/* Returns the number of the sampled page in the run that contains `page`. */
static inline __u64 sampled_page_near(__u64 page, __u32 level)
{
    page = page >> level << level;
    for (__u32 bit = level; bit-- > 0;)
        page |= sampled_half(page, bit) << bit;
    return page;
}
