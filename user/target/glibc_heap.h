/* glibc's heaps and their free chunks, read while the process runs. The layouts are those of malloc/malloc.c.
 */
#pragma once

#include "base/residency.h"
#include "target/modules.h"

/* The address of main_arena, which is not exported; 0 if this glibc's arenas are not as expected. */
uint64_t glibc_main_arena(const struct module *libc);

/*
 * Adds the threads' heaps and all free chunks to the survey, and marks the pages in the heaps. Without
 * `main_arena` it finds no chunks. Returns false if there were more than it reads.
 */
bool glibc_heap_survey(const struct process *process, uint64_t main_arena, struct residency *found);
