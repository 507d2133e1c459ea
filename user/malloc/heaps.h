/*
 * One interface to the blocks of all the allocators that a running process has and that can be read: glibc's
 * malloc, jemalloc and tcmalloc. The threading rule is that of the mem_reader.
 */
#pragma once

#include "malloc/block_visitor.h"
#include "malloc/glibc_heap.h"
#include "proc/mem_reader.h"

struct heaps;

/*
 * Finds the allocators. `libraries` is an array of struct data_segment, and `main_arena` is zeroed unless the
 * process uses glibc's malloc. The result borrows the reader and the array; free it with heaps_free().
 */
struct heaps *heaps_new(struct mem_reader *reader, const GArray *libraries, struct main_arena main_arena);
void heaps_free(struct heaps *heaps);
DEFINE_SCOPED(heaps)

/* Lists the mappings again, and finds the heaps that the process has added since. */
void heaps_update(struct heaps *heaps);

/* Returns whether any allocator was found. */
bool heaps_are_known(const struct heaps *heaps);

/* Returns whether the address is among small blocks, or at an end of a large one. It reads no block. */
bool heaps_contain(const struct heaps *heaps, uint64_t address);

/* Returns the block in use that starts at this address now, or an empty range at 0. See glibc_block_at(). */
struct range heaps_block_at(const struct heaps *heaps, uint64_t address);

/*
 * Returns whether what seems to be a block at `address` is really inside the chunk at `outer`, a lower
 * address that heaps_visit() has listed.
 */
bool heaps_block_is_inside(const struct heaps *heaps, uint64_t address, uint64_t outer);

/* Lists all blocks and all free memory, including the free slices of mimalloc. */
void heaps_visit(const struct heaps *heaps, struct block_visitor *visitor);
