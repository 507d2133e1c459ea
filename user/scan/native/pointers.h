/*
 * Follows pointers whose meaning is not known, from the fields of extension types through the blocks that
 * they lead to. Blocks have room that was never initialized, so a word can be a stale pointer, or data that
 * looks like one. These rules keep the errors small:
 * - A word counts only if it points to the start of a block, or to a place that a known layout explains.
 * - The search is breadth first from all holders at once, so the nearest one gets each block.
 * - A word at the end of a block, where the allocator may have added room, waits for all others.
 * - The data of arrays, tensors and Arrow's buffers is never read, and other large blocks are read last.
 *
 * Call these functions from the thread that runs the scan.
 */
#pragma once

#include "scan/native/native_walk.h"

/* The `pointer` of the walk's visitor. */
void pointers_on_word(struct visitor *visitor, uint64_t word, bool is_exact);

/*
 * Follows all that is queued, and the graphs and Python objects that it leads to. Without
 * `reads_large_blocks`, the large blocks stay queued.
 */
void pointers_drain(struct native_walk *native, bool reads_large_blocks);
