/* Which pages a process has, from the kernel's page tables. None is touched. */
#pragma once

#include "base/page_set.h"
#include "base/residency.h"
#include "proc/process.h"

struct page_poll_request {
    uint32_t level; /* one page in 2^level is sampled */
    uint32_t pool_bytes;
    gint64 timeout_us; /* for process_await_safe_reading */
    /* Every page goes into one of these two: the first if it is a file's and the kernel can reclaim it. */
    struct page_set *file_pages, *other_pages;
};

/* Fills in all but what allocators know. NULL if the process has gone. */
struct residency *pagemap_poll(const struct process *process, struct page_poll_request request);

/* For the later steps of a survey, before each read. Once it returns false, the survey is held off. */
bool page_poll_may_read(const struct process *process, struct residency *found);

struct resident_size {
    uint64_t bytes;
    uint64_t file_bytes, private_bytes; /* two parts of those, which may overlap */
};

/* Zeros if the process has gone, or stays near a limit on memory for this long. */
struct resident_size pagemap_resident_size(const struct process *process, gint64 timeout_us);

/* Reading a page that is not would bring it in. */
bool pagemap_is_in_memory(const struct process *process, uint64_t address);

enum page_flag {
    PAGE_IS_RESIDENT = 1,
    PAGE_IS_SWAPPED = 2,
    PAGE_IS_ANONYMOUS = 4,
    PAGE_IS_INHERITED = 8, /* the parent has the very same one */
};

#define SPAN_PAGES 512

/* The traits of up to SPAN_PAGES pages in a row. `parent` may be NULL. */
void pagemap_flags(const struct process *process, const struct process *parent, uint64_t address,
                   unsigned pages, uint8_t *flags);

/* It takes CAP_SYS_ADMIN. */
bool pagemap_shows_frames(void);
