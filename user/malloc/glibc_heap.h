/* glibc's heaps and their free chunks, read while the process runs. */
#pragma once

#include "base/residency.h"
#include "elf/modules.h"

struct main_arena {
    uint64_t address; /* 0 if this glibc's arenas are not as expected */
    bool has_fast_bins;
};

/* It is not exported. */
struct main_arena glibc_main_arena(const struct module *libc);

/*
 * Adds the threads' heaps and all free chunks to the survey, and marks the pages in the heaps. Without
 * `main_arena` it finds no chunks. Returns false if there were more than it reads.
 */
bool glibc_heap_poll(const struct process *process, struct main_arena main_arena, struct residency *found);
