/* The blocks that glibc's malloc has handed out, found by their headers. */
#pragma once

#include "malloc/glibc_heap.h"
#include "proc/mem_reader.h"

/* Returns whether to go on. */
typedef bool block_visitor(void *context, struct range block);

/*
 * Visits the blocks that are in use, and those that are cached for reuse. Returns how many heaps changed so
 * that it lost its way in them.
 */
unsigned glibc_visit_blocks(struct mem_reader *reader, struct main_arena main_arena, block_visitor *visit,
                            void *context);
