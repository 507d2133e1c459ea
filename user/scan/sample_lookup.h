/* The blocks and pools that a capture has sampled, and the holders under which a scan comes across them. */
#pragma once

#include "base/ranges.h"
#include "scan/path_tree.h"

struct sampled_block {
    struct range range;
    struct line_key key;
    uint64_t used_bytes; /* of the range */
    uint64_t weight;     /* the bytes that it stands for */
};

struct sought;

/* Borrows the blocks, an array of struct sampled_block, and sorts it. */
struct sought *sought_new(GArray *blocks);
void sought_free(struct sought *sought);
DEFINE_SCOPED(sought)

void sought_note(struct sought *sought, struct range memory, uint32_t holder);

void sought_export(const struct sought *sought, const struct routes *routes, struct holders *holders);
