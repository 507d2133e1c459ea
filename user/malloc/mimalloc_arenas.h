/*
 * Finds the free memory of mimalloc 3, which Arrow uses. The records of its blocks change with nearly every
 * release, so only the arenas' bitmaps of free slices are read. The threading rule is that of the mem_reader.
 */
#pragma once

#include "malloc/block_visitor.h"
#include "proc/mem_reader.h"

/* Passes each run of free slices to the visitor. */
void mimalloc_visit_free_slices(struct mem_reader *reader, struct block_visitor *visitor);
