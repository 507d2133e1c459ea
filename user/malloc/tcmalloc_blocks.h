/*
 * Reads the blocks of gperftools' tcmalloc from its own records. Blocks in a thread's cache count as in use.
 * The threading rule is that of the mem_reader.
 */
#pragma once

#include "malloc/page_map.h"

#define TCMALLOC_CLASSES_MAX 128

struct tcmalloc {
    struct page_map *map;
    uint32_t class_bytes[TCMALLOC_CLASSES_MAX]; /* 0 for a class that does not exist */
};

/*
 * Returns the process's tcmalloc, which the caller frees with tcmalloc_free(), or NULL if it has none that
 * can be read. `libraries` is an array of struct data_segment.
 */
struct tcmalloc *tcmalloc_find(struct mem_reader *reader, const GArray *libraries);
void tcmalloc_free(struct tcmalloc *tcmalloc);

/* Lists the blocks and the free spans. A span whose record is inconsistent counts as a failure. */
void tcmalloc_visit_blocks(const struct tcmalloc *tcmalloc, struct block_visitor *visitor);

/* Returns the block in use that starts at this address, or an empty range at 0. */
struct range tcmalloc_block_at(const struct tcmalloc *tcmalloc, uint64_t address);
