/*
 * Accounts for the memory that no Python object and no library's variable leads to: the threads' stacks and
 * what they point to, the blocks that are lost, and the libraries' own pages. Call these functions in the
 * order in which they are declared, from the thread that runs the scan, after all other pointers have been
 * followed.
 */
#pragma once

#include "scan/native/native_walk.h"

/* Measures the threads' stacks, and charges what they and the thread-local variables point to. */
void remainder_walk_stacks(struct native_walk *native);

/*
 * Charges the blocks that are still not taken to the root [lost], by class or by size. It leaves out those
 * that the target has allocated, freed or written to during the scan.
 */
void remainder_walk_lost(struct native_walk *native);

/* Measures the pages of the libraries' static variables that are no longer those of their files. */
void remainder_measure_libraries(struct scan_context *scan);
