/*
 * The blocks that the allocators had just before the walk, in five bytes each. The index finds the block
 * around an address, and afterwards shows which blocks the walk has not reached. Call these functions from
 * the thread that runs the scan.
 */
#pragma once

#include "scan/context.h"

struct block_index;

/* Receives each block that is in use. */
typedef void block_fn(void *context, struct range block);

/*
 * Lists the heaps, calls `found` for each block, and adds their free memory and their failures to the scan's
 * statistics. The caller frees the result. If it would take over `bytes_max`, the result is NULL and a gap is
 * counted.
 */
struct block_index *block_index_new(struct scan_context *scan, uint64_t bytes_max, block_fn *found,
                                    void *context);
void block_index_free(struct block_index *index);
DEFINE_SCOPED(block_index)

/* Returns about how much of the profiler's memory the index takes. `index` may be NULL. */
uint64_t block_index_bytes(const struct block_index *index);

struct indexed_block {
    struct range range; /* it may include the header of the next block; it starts at 0 if there is no block */
    bool is_free;
    uint8_t fingerprint; /* the block_fingerprint() that it had */
};

/* Returns the block or the free range that contained the address. `index` may be NULL. */
struct indexed_block block_index_find(const struct block_index *index, uint64_t address);

/* A position in an index. Zero it to start. */
struct block_cursor {
    guint run, offset;
};

/* Moves to the next block or free range. Returns false after the last. */
bool block_index_next(const struct block_index *index, struct block_cursor *cursor,
                      struct indexed_block *block);

/* Returns a hash of the first words of a block, which changes if the block is reused for other contents. */
uint8_t block_fingerprint(struct scan_context *scan, struct range block);
