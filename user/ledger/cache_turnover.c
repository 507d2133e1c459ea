#include "ledger/cache_turnover.h"

#include <glib.h>

#include "base/page_size.h"
#include "page_sampler.h"

/*
 * A block's chunk can be in a higher class than its size implies: an aligned chunk is padded, and one that
 * has its own mapping is rounded up to whole pages. The second constant is glibc's initial mmap threshold.
 */
#define ALIGNMENT_SLACK_BYTES 128
#define MAPPED_BYTES_MIN (128U << 10)

void size_counts_add(struct size_counts *counts, uint64_t block_bytes, uint64_t bytes)
{
    uint32_t class = size_class(min_chunk_bytes(block_bytes));
    if (class < SIZE_CLASSES)
        counts->held[class] += (double)bytes / (double)block_bytes;
}

double replacing_share(const struct size_counts *counts, uint64_t block_bytes)
{
    uint64_t least = min_chunk_bytes(block_bytes);
    uint64_t most = least + ALIGNMENT_SLACK_BYTES + (least >= MAPPED_BYTES_MIN ? kernel_page_bytes() : 0);
    double gained = 0, held = 0;
    for (uint32_t class = size_class(least); class <= size_class(most) && class < SIZE_CLASSES; class ++) {
        gained += (double)counts->gained[class];
        held += counts->held[class];
    }
    return held ? CLAMP(1 - gained / held, 0, 1) : 0;
}
