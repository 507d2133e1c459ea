/*
 * Connects the scan to the allocation profile. It matches the blocks and pools that the profiler has sampled
 * with the memory that the scan charges to holders, so that a report can say which holder keeps the memory of
 * a source line alive. Call these functions from the thread that runs the scan.
 */
#pragma once

#include "profile/sampled_block.h"
#include "scan/path_tree.h"

struct sample_lookup;

/*
 * Sorts `blocks`, an array of struct sampled_block, and returns a lookup that borrows it. The caller frees
 * the result with sample_lookup_free().
 */
struct sample_lookup *sample_lookup_new(GArray *blocks);
void sample_lookup_free(struct sample_lookup *lookup);
DEFINE_SCOPED(sample_lookup)

/* If `memory` starts within a sampled block, credits that sample to a path in the scan's tree. */
void sample_lookup_match(struct sample_lookup *lookup, struct range memory, uint32_t path);

/* The estimated bytes of one line that were found at one path. */
struct lookup_match {
    struct line_key key;
    uint32_t path;
    double bytes;
};

/* Returns the matches so far, as a list of struct lookup_match. The caller frees only the list. */
GList *sample_lookup_matches(const struct sample_lookup *lookup);

/* Adds to `holders`, for each line, the bytes that were looked for and the bytes found under each holder. */
void sample_lookup_export(const struct sample_lookup *lookup, const struct path_tree *paths,
                          struct holders *holders);
