/* Decides whose each sampled page is, charges it, and measures the terms of the balance. */
#pragma once

#include "ledger/page_tracker.h"

/* Fills in all but the kernel's growth and the age. */
struct balance census_take(struct page_table *table, uint32_t pool_thinning);

/* What the processes that have ended had at the attach and no other has now, apart from pages of files. */
struct ended_memory {
    int64_t bytes;
    int64_t free_bytes; /* of those, what their allocators kept */
};

struct ended_memory census_ended_memory(const struct page_table *table);
