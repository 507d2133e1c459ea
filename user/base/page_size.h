/* The page sizes of the running kernel. Any thread may call these functions. */
#pragma once

#include <stdint.h>
#include <unistd.h>

#include "page_sampler.h"

static inline uint64_t kernel_page_bytes(void)
{
    return (uint64_t)getpagesize();
}

static inline uint64_t huge_page_bytes(void)
{
    return pages_per_huge_page(kernel_page_bytes()) * kernel_page_bytes();
}

/* Returns how many of the profiler's pages, of PAGE_BYTES, one of the kernel's counts as. */
static inline uint64_t pages_per_kernel_page(void)
{
    return kernel_page_bytes() / PAGE_BYTES;
}
