/*
 * Decides which stack each sampled page is charged to, counting a page once however many processes share it.
 * It also measures the terms that explain the job's growth (struct growth_breakdown).
 *
 * Not thread-safe: the caller holds the collect lock.
 */
#pragma once

#include "ledger/page_tracker.h"

/*
 * Updates the ledger's charges for pages. Call it after a page poll has been applied to every process.
 *
 * Returns a breakdown with `held`, `non_resident`, `pre_attach_freed` and `kept` set. job_size_compare() adds
 * the growth that they are compared with.
 */
struct growth_breakdown page_attribution_run(struct sampled_pages *table);

/*
 * The memory from before the attach that left the job with processes that have ended. It excludes pages that
 * another process still has, and pages of mapped files.
 */
struct ended_memory {
    int64_t bytes;
    int64_t free_bytes; /* the part of `bytes` that was free memory kept by their allocators */
};

/* Returns that memory, summed over all trackers that have been freed. */
struct ended_memory page_attribution_ended_memory(const struct sampled_pages *table);
