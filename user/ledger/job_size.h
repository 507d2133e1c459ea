/*
 * The size of a job: every page that any of its processes has, once. Unlike a sum of proportional set sizes,
 * it does not change when a process outside the job starts or stops sharing a page.
 */
#pragma once

#include "base/page_set.h"
#include "base/residency.h"
#include "ledger/page_attribution.h"

struct job_size {
    int64_t bytes;
    int64_t file_bytes;        /* of those, what the kernel can reclaim */
    int64_t new_process_bytes; /* of the rest, what only processes that started after the attach have */
};

struct process_size {
    const struct residency *found;
    bool is_new;
    uint64_t share_bytes; /* set by job_size_measure; the shares add up to the job's size */
};

/* `processes` is an array of struct process_size. The sets hold all of their pages, and `level` is their
 * samples'. */
struct job_size job_size_measure(GArray *processes, struct page_set *file_pages, struct page_set *other_pages,
                                 uint32_t level);

/*
 * Sets the balance's growth. Two kinds of older memory leave a job whether it leaks or not, and would hide a
 * leak: that of processes that end, unless new ones take their place, and pages of files. Neither counts as a
 * fall.
 */
void job_size_compare(struct growth_breakdown *breakdown, struct job_size now, struct job_size at_attach,
                      struct ended_memory ended);
