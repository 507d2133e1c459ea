/* What the recorder tells a heap scan about one sampled allocation. */
#pragma once

#include "base/ranges.h"
#include "profile/finding.h"

/* A sampled block or pymalloc pool that was live when the scan started. */
struct sampled_block {
    struct range range;
    struct line_key key; /* the line that allocated it */
    uint64_t used_bytes; /* the part of the range that is in use; not 0 */
    uint64_t weight;     /* the estimated bytes that this sample stands for */
};
