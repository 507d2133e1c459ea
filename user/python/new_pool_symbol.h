/* Finds allocate_from_new_pool, the step of the small-object allocator that few builds inline. */
#pragma once

#include "elf/binary.h"
#include "python/layout.h"

/* The address is 0 if there is none, or it cannot be found with certainty. In a stripped file the size is
 * unknown, and 0. */
struct symbol find_pool_opener(const struct binary *python, const struct python_layout *layout);
