/*
 * Finds the live objects that no root reaches, by going through pymalloc's pools and malloc's heaps. As
 * CPython's garbage collector does, it subtracts the references among those objects from their reference
 * counts. An object with references left over is held by C code. One without is held only by other
 * unreachable objects, as in a cycle that has not been collected.
 *
 * Call these functions in the order in which they are declared, from the thread that runs the scan.
 */
#pragma once

#include "scan/walk.h"

struct unreachable;

/*
 * Lists the blocks of the pools that are in use, and adds their free memory to the scan's statistics. Call it
 * before the walk starts, so that objects created during the walk are not mistaken for unreachable ones. The
 * result borrows the walk, and the caller frees it with unreachable_free().
 */
struct unreachable *unreachable_new(struct walk *walk);

/* Adds the object in one of malloc's blocks, if it has one. It is a block_fn for block_index_new(). */
void unreachable_add_block(void *unreachable, struct range block);

/*
 * Adds a NODE_UNREACHED node for each listed object that is still alive and that the walk has not reached,
 * and sets its `other` to the references that were not found. Call it after roots_walk_named().
 */
void unreachable_count(struct unreachable *unreachable);

/*
 * Charges the objects that are still unreached to the root [unreachable]. Call it after roots_walk_guessed().
 */
void unreachable_walk(struct unreachable *unreachable);

void unreachable_free(struct unreachable *unreachable);
DEFINE_SCOPED(unreachable)
