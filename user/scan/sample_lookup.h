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

struct sample_lookup;

/* Borrows the blocks, an array of struct sampled_block, and sorts it. */
struct sample_lookup *sample_lookup_new(GArray *blocks);
void sample_lookup_free(struct sample_lookup *lookup);
DEFINE_SCOPED(sample_lookup)

void sample_lookup_note(struct sample_lookup *lookup, struct range memory, uint32_t holder);

void sample_lookup_export(const struct sample_lookup *lookup, const struct path_tree *paths,
                          struct holders *holders);
