/*
 * Finds glibc's heaps and their free chunks in a running process, so that a page poll can tell memory in use
 * from memory that malloc holds as free. The process is not stopped and its arenas are not locked, so the
 * result is approximate. Any thread may call these functions, but not under the collect lock.
 */
#pragma once

#include "base/residency.h"
#include "elf/modules.h"

struct main_arena {
    uint64_t address;   /* in the process; 0 if this glibc's struct malloc_state has an unknown layout */
    bool has_fast_bins; /* true before glibc 2.43 */
};

/*
 * Locates `main_arena` in a process's libc. glibc does not export the symbol, so this looks for the struct
 * whose `next` member is initialised to its own address.
 */
struct main_arena glibc_main_arena(const struct module *libc);

/*
 * Completes the result of pagemap_poll(). It adds the threads' heaps to `found->heap`, fills
 * `found->free_chunks` from the bins and top chunks, and sets `is_heap` and `free_bytes` for each sampled
 * page. Chunks in a tcache count as in use. If `main_arena.address` is 0, it finds the heaps but no chunks.
 * Returns false if it reached its limit of 200,000 chunks, so that some free memory counts as in use.
 */
bool glibc_heap_poll(const struct process *process, struct main_arena main_arena, struct residency *found);
