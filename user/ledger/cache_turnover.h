/* Which of the blocks held only take the place of older ones of their size. See size_classes.h. */
#pragma once

#include "size_classes.h"

#include <stdint.h>

struct size_counts {
    int64_t gained[SIZE_CLASSES]; /* exactly: chunks allocated less chunks freed */
    double held[SIZE_CLASSES];    /* by the samples: blocks that came since the attach and are still there */
};

/* A sample that stands for `bytes` in blocks of this size. */
void size_counts_add(struct size_counts *counts, uint64_t block_bytes, uint64_t bytes);

/* From 0 to 1, once all samples have been added. 0 for a size that is not counted. */
double replacing_share(const struct size_counts *counts, uint64_t block_bytes);
