/* The tables of functions through which CPython allocates, even where it has inlined those functions. */
#pragma once

#include "elf/binary.h"
#include "python/layout.h"
#include "shim_layout.h"

/* PyMemAllocatorEx */
struct allocator_table {
    uint64_t context;
    uint64_t functions[OBJECT_FUNCTIONS];
};

/* In the order of PyMemAllocatorDomain. */
enum allocator_domain {
    DOMAIN_RAW,
    DOMAIN_MEM,
    DOMAIN_OBJECT,
};

/* The table's address in the file; 0 if it cannot be found. */
uint64_t allocator_table_address(const struct binary *python, const struct python_layout *layout,
                                 enum allocator_domain domain);

/* As the file has it: tracemalloc or a debug hook may have replaced it in the process. 0 if unknown. */
uint64_t allocator_first_function(const struct binary *python, uint64_t table, enum object_function function);
