/*
 * Chooses which pages to follow: exactly one in each aligned run of 2^level, by a hash of the page's number.
 * So BPF, the daemon and a forked child all choose alike, and each level is a subset of the one below.
 */
#pragma once

#include <stdbool.h>

#include "hash.h"

#define PAGE_BYTES 4096ULL
#define HUGE_PAGE_BYTES (2ULL << 20)
#define PAGE_LEVEL_MAX 24

/* Which half of a run of 2^(bit + 1) pages holds its sample. */
static inline __u64 sampled_half(__u64 page, __u32 bit)
{
    return hash_mix(page >> bit >> 1, (__u64)bit << 56) & 1;
}

static inline bool page_is_sampled(__u64 page, __u32 level)
{
    for (__u32 bit = 0; bit < level && bit < PAGE_LEVEL_MAX; bit++) {
        if ((page >> bit & 1) != sampled_half(page, bit))
            return false;
    }
    return true;
}

/* The sample of the run that holds this page. */
static inline __u64 sampled_page_near(__u64 page, __u32 level)
{
    page = page >> level << level;
    for (__u32 bit = level; bit-- > 0;)
        page |= sampled_half(page, bit) << bit;
    return page;
}
