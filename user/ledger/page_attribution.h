/* Decides whose each sampled page is, charges it, and measures the terms of the balance. */
#pragma once

#include "ledger/page_tracker.h"

/* Fills in all but the kernel's growth and the age. */
struct growth_breakdown page_attribution_run(struct sampled_pages *table, uint32_t pool_downsampling);

/* What the processes that have ended had at the attach and no other has now, apart from pages of files. */
struct ended_memory {
    int64_t bytes;
    int64_t free_bytes; /* of those, what their allocators kept */
};

struct ended_memory page_attribution_ended_memory(const struct sampled_pages *table);
