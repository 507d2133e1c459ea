/*
 * Reads the blocks of jemalloc 5 from its own records, whether it is preloaded or is built into a library
 * such as polars or Arrow. Blocks in a thread's cache count as in use. The threading rule is that of the
 * mem_reader.
 */
#pragma once

#include "malloc/page_map.h"

/* Returns the page map of every jemalloc in the process, or NULL. See page_map_find(). */
struct page_map *jemalloc_find(struct mem_reader *reader, const GArray *libraries);

/* Lists the blocks and the free extents. An extent whose record is inconsistent counts as a failure. */
void jemalloc_visit_blocks(const struct page_map *map, struct block_visitor *visitor);

/* Returns the block in use that starts at this address, or an empty range at 0. */
struct range jemalloc_block_at(const struct page_map *map, uint64_t address);
