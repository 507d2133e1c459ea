/*
 * Finds the global and static variables of a process: the .data and .bss of its executable and of each
 * library. It reads the ELF headers from the process's memory. The threading rule is that of the mem_reader.
 */
#pragma once

#include "proc/mem_reader.h"

struct data_segment {
    char *name;        /* the name of the file, without its directory */
    struct range data; /* addresses in the process; empty if the headers cannot be read */
};

/*
 * Returns an array with one struct data_segment for each loaded file; never NULL. The caller owns the array,
 * and freeing it frees the names.
 */
GArray *data_segments_find(struct mem_reader *reader);
