/*
 * Measures a job's memory use: the resident and swapped pages of all of its processes, each page counted
 * once. Unlike a sum of proportional set sizes (PSS), this does not change when a process outside the job
 * starts or stops sharing a page.
 *
 * The module has no state, so any thread may call it.
 */
#pragma once

#include "base/page_set.h"
#include "base/residency.h"
#include "ledger/page_attribution.h"

struct job_size {
    int64_t bytes;
    int64_t file_bytes;        /* the part of `bytes` in mapped files, which the kernel can reclaim */
    int64_t new_process_bytes; /* the non-file part that only processes started after the attach have */
};

/* One process's input to job_size_measure(), and its result. */
struct process_size {
    const struct residency *found; /* its sampled pages; borrowed */
    bool is_new;                   /* it started after the attach */
    uint64_t share_bytes; /* the result: its share of the job's size, with shared pages split evenly */
};

/*
 * Returns the job's size, and sets each process's share. `processes` is an array of struct process_size,
 * whose pages were sampled at `level`. The two sets hold every page of those processes, sampled or not, so
 * the totals are exact, while the shares and `new_process_bytes` are estimates.
 */
struct job_size job_size_measure(GArray *processes, struct page_set *file_pages, struct page_set *other_pages,
                                 uint32_t level);

/*
 * Sets the job's growth since the attach in a breakdown from page_attribution_run(), and adjusts the other
 * terms to match.
 *
 * Two kinds of memory from before the attach leave a job whether or not it leaks, and would hide a leak: that
 * of processes that have ended, as far as new processes have not taken as much, and pages of mapped files.
 * Neither is subtracted from the growth. They are reported in `ended` and `files_released`.
 */
void job_size_compare(struct growth_breakdown *breakdown, struct job_size now, struct job_size at_attach,
                      struct ended_memory ended);
