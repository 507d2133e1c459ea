/* The objects that no named root reaches, found by going through the pools and glibc's heaps. */
#pragma once

#include "malloc/glibc_heap.h"
#include "scan/walk.h"

struct unreachable;

/* Notes the blocks that are in use now, before the walk, so that what is born during it is no stray. */
struct unreachable *unreachable_new(struct walk *walk, struct main_arena main_arena);
void unreachable_free(struct unreachable *unreachable);
DEFINE_SCOPED(unreachable)

/* Adds those to the walk that it has not met, each with the references that the others do not account for. */
void unreachable_count(struct unreachable *unreachable);

/* Charges those that are still left to [unreachable]. */
void unreachable_walk(struct unreachable *unreachable);
