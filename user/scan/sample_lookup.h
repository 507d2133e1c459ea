/*
 * Connects the scan to the allocation profile. It matches the blocks and pools that the profiler has sampled
 * with the memory that the scan charges to holders, so that a report can say which holder keeps the memory of
 * a source line alive. Call these functions from the thread that runs the scan.
 */
#pragma once

#include "base/ranges.h"
#include "scan/path_tree.h"

/* A sampled block or pymalloc pool that was live when the scan started. */
struct sampled_block {
    struct range range;
    struct line_key key; /* the line that allocated it */
    uint64_t used_bytes; /* the part of the range that is in use; not 0 */
    uint64_t weight;     /* the estimated bytes that this sample stands for */
};

struct sample_lookup;

/*
 * Sorts `blocks`, an array of struct sampled_block, and returns a lookup that borrows it. The caller frees
 * the result with sample_lookup_free().
 */
struct sample_lookup *sample_lookup_new(GArray *blocks);
void sample_lookup_free(struct sample_lookup *lookup);
DEFINE_SCOPED(sample_lookup)

/* If `memory` starts within a sampled block, credits that sample to `holder`, a path in the scan's tree. */
void sample_lookup_match(struct sample_lookup *lookup, struct range memory, uint32_t holder);

/* Adds to `holders`, for each line, the bytes that were looked for and the bytes found under each holder. */
void sample_lookup_export(const struct sample_lookup *lookup, const struct path_tree *paths,
                          struct holders *holders);
