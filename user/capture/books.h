/* What is recorded about one image. */
#pragma once

#include "capture/image.h"
#include "capture/native/code_map.h"
#include "profile/gpu_ledger.h"
#include "profile/space.h"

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
