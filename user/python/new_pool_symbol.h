/*
 * Locates allocate_from_new_pool in a CPython binary. pymalloc, the allocator of small objects, calls that
 * function to set up a pool. Few builds inline it, and it runs far less often than objects are allocated, so
 * it is a cheap place for a probe.
 */
#pragma once

#include "elf/binary.h"
#include "python/layout.h"

/*
 * Returns the function's address in the file, and its size. The address is 0 if the build has no such
 * function, or if it cannot be identified with certainty. The size is 0 if the file is stripped. Any thread
 * may call it.
 */
struct symbol find_new_pool_function(const struct binary *python, const struct python_layout *layout);
