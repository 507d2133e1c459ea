/*
 * Lists the blocks that glibc's malloc has allocated in a running process, by walking the chunk headers. The
 * threading rule is that of the mem_reader.
 */
#pragma once

#include "malloc/glibc_heap.h"
#include "proc/mem_reader.h"

/* Handles one block, given as its usable bytes. Returns false to stop the walk. */
typedef bool block_visitor(void *context, struct range block);

/*
 * Calls `visit` for each block in the main heap and in the threads' heaps, and for each block that has a
 * mapping of its own. Free chunks in a tcache or a fastbin are visited too, because their headers mark them
 * as in use. Returns the number of heaps whose walk ended early, at a header that was invalid or unreadable.
 * That happens when the process changes a heap during the walk.
 */
unsigned glibc_visit_blocks(struct mem_reader *reader, struct main_arena main_arena, block_visitor *visit,
                            void *context);
