/*
 * Finds which pages a process has in memory or in swap, from its page tables. It never reads the pages
 * themselves, so it faults none in. The kernel's shared zero pages use no memory, and are treated as absent
 * wherever pagemap_shows_frames() is true.
 *
 * Any thread may call these functions. Those that take a timeout can sleep, so do not call them under the
 * collect lock.
 */
#pragma once

#include "base/page_set.h"
#include "base/residency.h"
#include "proc/process.h"

struct page_poll_request {
    uint32_t level;      /* one page in 2^level is sampled */
    uint32_t pool_bytes; /* the size of a pymalloc pool, or 0 not to look for pools */
    gint64 timeout_us;   /* how long to wait while the process is close to an OOM kill */
    /*
     * Every page, sampled or not, is added to one of these sets: to `file_pages` if it is page cache that the
     * kernel can reclaim, and to `other_pages` if not. Polls of several processes share the sets to count
     * each page once. If they are NULL, pages of files are left out of the result.
     */
    struct page_set *file_pages, *other_pages;
};

/*
 * Walks all page tables of the process, and returns the sampled pages and the anonymous mappings. The caller
 * owns the result, and must check its `stopped_near_oom`. The fields that need an allocator's structures are
 * left for malloc/glibc_heap and python/pools to fill in. Returns NULL if the process has exited.
 */
struct residency *pagemap_poll(const struct process *process, struct page_poll_request request);

/*
 * The later steps of a page poll call this before each read of the process. It waits while an OOM kill is
 * near. After `found->timeout_us` it sets `found->stopped_near_oom`, and returns false from then on.
 */
bool page_poll_may_read(const struct process *process, struct residency *found);

struct resident_size {
    uint64_t bytes;         /* all resident pages */
    uint64_t file_bytes;    /* the part that is page cache: RssFile */
    uint64_t private_bytes; /* the part that no other process maps, which may include page cache */
};

/*
 * Measures the resident memory of the process by walking its page tables. Returns zeros if the process has
 * exited, or if it stays close to an OOM kill for `timeout_us`.
 */
struct resident_size pagemap_resident_size(const struct process *process, gint64 timeout_us);

/*
 * Returns whether the page at `address` is present in the page tables, even as a zero page. Reading a page
 * that is not would fault it in.
 */
bool pagemap_is_in_memory(const struct process *process, uint64_t address);

enum page_flag {
    PAGE_IS_RESIDENT = 1,
    PAGE_IS_SWAPPED = 2,
    PAGE_IS_ANONYMOUS = 4, /* it is neither a file's page nor shared memory */
    PAGE_IS_INHERITED = 8, /* the parent maps the same physical page at the same address */
};

#define SPAN_PAGES 512

/*
 * Fills `flags` with the page_flag bits of `pages` consecutive pages from `address`, at most SPAN_PAGES of
 * them. A page that is absent, or whose entry cannot be read, gets 0. If `parent` is NULL, no page is marked
 * as inherited.
 */
void pagemap_flags(const struct process *process, const struct process *parent, uint64_t address,
                   unsigned pages, uint8_t *flags);

/*
 * Returns whether pagemap shows page frame numbers to the profiler, which needs CAP_SYS_ADMIN. Without them,
 * this module can only guess which pages two processes share.
 */
bool pagemap_shows_frames(void);
