/* All that the recorder keeps for one image, that is, one process between two execs. Under the collect lock.
 */
#pragma once

#include "ledger/gpu_ledger.h"
#include "ledger/page_tracker.h"
#include "probe/image.h"

struct image_accounts {
    struct image *image; /* borrowed */
    struct ledger_owner *owner;
    struct symbolizer *symbolizer;
    struct live_allocs *blocks, *pools;
    struct page_tracker *tracker;
    struct gpu_process *gpu; /* NULL unless GPUs are watched */
    bool has_claimed_pages;  /* the pages around another allocator's blocks have been counted as heap */

    /* These two are valid only during a resync. */
    GArray *mapped_blocks; /* the ranges of the blocks that malloc mapped */
    bool is_running;
};
