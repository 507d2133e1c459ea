/* The static variables of the program and of each library that it has loaded. */
#pragma once

#include "proc/mem_reader.h"

struct data_segment {
    char *name;        /* of its file, without the directory */
    struct range data; /* .data and .bss */
};

/* An array of struct data_segment, which owns the names. */
GArray *data_segments_find(struct mem_reader *reader);
