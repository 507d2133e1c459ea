/* What is recorded about one image. */
#pragma once

#include "collect/native/code_map.h"
#include "ledger/gpu_ledger.h"
#include "ledger/page_tracker.h"
#include "probe/image.h"

struct image_accounts {
    struct image *image;
    struct ledger_owner *owner;
    struct symbolizer *symbolizer;
    struct live_allocs *blocks, *pools;
    struct page_tracker *tracker;
    struct code_map *code;  /* with --native */
    struct gpu_user *gpu;   /* if the GPUs are watched */
    bool has_claimed_pages; /* for the blocks of an allocator other than glibc */
    GArray *mapped_blocks;  /* ranges, during an audit */
    bool is_running;        /* as of the start of an audit */
};
