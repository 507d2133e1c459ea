/*
 * Reads the blocks of glibc's malloc in a running process, from their chunk headers. The threading rule is
 * that of the mem_reader.
 */
#pragma once

#include "malloc/block_visitor.h"
#include "malloc/glibc_heap.h"
#include "proc/mem_reader.h"

/* Returns a new range set of the addresses that the main heap and the threads' heaps have or can grow into.
 */
GArray *glibc_find_heaps(struct mem_reader *reader);

/*
 * Lists the chunks of all heaps, and the blocks that have a mapping of their own. A heap whose walk ends at
 * an invalid header counts as a failure. That can happen when the process changes the heap during the walk.
 */
void glibc_visit_blocks(struct mem_reader *reader, struct main_arena main_arena,
                        struct block_visitor *visitor);

/*
 * Returns the block in use that starts at this address, or an empty range at 0. `heaps` comes from
 * glibc_find_heaps(). It checks only the headers around the block, so an old header that was left behind
 * inside a larger chunk can deceive it.
 */
struct range glibc_block_at(struct mem_reader *reader, const GArray *heaps, uint64_t address);

/* Returns whether the header before `block` still describes a chunk of a heap that contains `address`. */
bool glibc_chunk_contains(struct mem_reader *reader, uint64_t block, uint64_t address);
