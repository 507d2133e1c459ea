/* Lists the sizes of the paths of a finished walk, for comparison with other scans. */
#pragma once

#include "profile/process_sizes.h"
#include "scan/walk.h"

/*
 * Fills in the paths, moves and samples of `sizes`. `previous` is the last whole scan of the same process, or
 * NULL. Call it once for a walk, from the thread that runs the scan.
 */
void sizes_list(struct walk *walk, const struct process_sizes *previous, struct process_sizes *sizes);
