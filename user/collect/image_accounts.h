/* All that the recorder keeps for one image, that is, one process between two execs. Under the collect lock.
 */
#pragma once

#include "ledger/gpu_ledger.h"
#include "ledger/page_tracker.h"
#include "ledger/store_log.h"
#include "probe/watchpoint.h"

/* A word that has a watchpoint. A struct word_watch owns it. */
struct watch_state {
    uint64_t address;
    struct watchpoint *watchpoint; /* NULL while it is being armed */
    struct store_log *log;
    bool has_ended;
};

struct image_accounts {
    struct image *image; /* borrowed */
    struct ledger_owner *owner;
    struct symbolizer *symbolizer;
    struct live_allocs *blocks, *pools;
    struct page_tracker *tracker;
    GPtrArray *watches;      /* borrowed struct watch_state */
    struct gpu_process *gpu; /* NULL unless GPUs are watched */
    bool has_claimed_pages;  /* the pages around another allocator's blocks have been counted as heap */
    bool is_paused;          /* its allocations are not tracked at the moment */
    uint64_t paused_ns;      /* when the last pause began; older samples have all been carried or dropped */

    /* These two are valid only during a resync. */
    GArray *mapped_blocks; /* the ranges of the blocks that malloc mapped */
    bool is_running;
};
