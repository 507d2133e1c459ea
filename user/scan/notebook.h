/*
 * Reads the number and the source of each cell that an IPython kernel has run. A cell's code has a file name,
 * but no file. Call it from the thread that runs the scan.
 */
#pragma once

#include "profile/process_sizes.h"
#include "scan/context.h"

/*
 * Adds the cells to `sizes`. The arguments are the addresses of the globals of __main__ and of linecache, and
 * may be 0. It does nothing in a process that is not a kernel.
 */
void notebook_read_cells(struct scan_context *scan, uint64_t main_globals, uint64_t linecache_globals,
                         struct process_sizes *sizes);
