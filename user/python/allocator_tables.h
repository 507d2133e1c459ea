/*
 * Finds the PyMemAllocatorEx tables in a CPython binary. CPython allocates through these tables of function
 * pointers even where the compiler has inlined PyObject_Malloc and its siblings.
 *
 * All addresses are those of the file, before it is loaded. Any thread may call these functions.
 */
#pragma once

#include "elf/binary.h"
#include "python/layout.h"
#include "shim_layout.h"

/* CPython's PyMemAllocatorEx. */
struct allocator_table {
    uint64_t context;
    uint64_t functions[OBJECT_FUNCTIONS];
};

/* CPython's PyMemAllocatorDomain, with the same values. */
enum allocator_domain {
    DOMAIN_RAW,
    DOMAIN_MEM,
    DOMAIN_OBJECT,
};

/* Returns the address of the domain's table, or 0 if it cannot be found. */
uint64_t allocator_table_address(const struct binary *python, const struct python_layout *layout,
                                 enum allocator_domain domain);

/*
 * Returns the function that a table entry points to when the process starts, or 0 if that is unknown or
 * `table` is 0. In a running process, tracemalloc or a debug hook may have replaced the entry.
 */
uint64_t allocator_initial_function(const struct binary *python, uint64_t table,
                                    enum object_function function);
