/* The static variables of the program and of each library that it has loaded. */
#pragma once

#include "proc/mem_reader.h"

struct library {
    char *name;        /* of its file, without the directory */
    struct range data; /* .data and .bss */
};

/* An array of struct library, which owns the names. */
GArray *libraries_find(struct reader *reader);
