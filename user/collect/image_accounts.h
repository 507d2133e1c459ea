/* What is recorded about one image. */
#pragma once

#include "probe/image.h"
#include "collect/native/code_map.h"
#include "ledger/gpu_ledger.h"
#include "ledger/page_tracker.h"

struct books {
    struct image *image;
    struct payer *payer;
    struct symbolizer *symbolizer;
    struct holdings *blocks, *pools;
    struct space *space;
    struct code_map *code;  /* with --native */
    struct gpu_user *gpu;   /* if the GPUs are watched */
    bool has_claimed_pages; /* for the blocks of an allocator other than glibc */
    GArray *mapped_blocks;  /* ranges, during an audit */
    bool is_running;        /* as of the start of an audit */
};
