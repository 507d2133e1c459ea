/*
 * The entry point of the search through native memory: the blocks that C, C++ and Rust code has from malloc,
 * jemalloc or tcmalloc. The blocks are charged to the paths of the same walk as the Python objects that lead
 * to them. Call these functions from the thread that runs the scan.
 */
#pragma once

#include "scan/native/native_walk.h"

/*
 * Makes the walk collect its objects' native pointers. Call it before the walk starts. The result borrows the
 * walk, and `index`, which may be NULL. `is_target_running` says whether variables may be replaced meanwhile.
 */
struct native_walk *native_walk_new(struct walk *walk, const struct block_index *index,
                                    bool is_target_running, bool is_whole_scan);
void native_walk_free(struct native_walk *native);
DEFINE_SCOPED(native_walk)

/* Follows the autograd graphs of the tensors that the walk has found, and the Python objects in them. */
void native_follow_graphs(struct native_walk *native);

/* Follows the other pointers that have been collected, but reads no large block that may be data. */
void native_follow_pointers(struct native_walk *native);

/* Follows all that is left. In a whole scan, it then accounts for the memory that nothing has led to. */
void native_finish(struct native_walk *native);
