/* The objects that no named root reaches, found by going through the pools and glibc's heaps. */
#pragma once

#include "scan/walk.h"
#include "malloc/glibc_heap.h"

struct strays;

/* Notes the blocks that are in use now, before the walk, so that what is born during it is no stray. */
struct strays *strays_new(struct walk *walk, struct main_arena main_arena);
void strays_free(struct strays *strays);
DEFINE_SCOPED(strays)

/* Adds those to the walk that it has not met, each with the references that the others do not account for. */
void strays_count(struct strays *strays);

/* Charges those that are still left to [unreachable]. */
void strays_walk(struct strays *strays);
