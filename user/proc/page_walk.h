/*
 * Reads all of a process's page tables through /proc/PID/pagemap, 32 MiB of addresses at a time. It never
 * reads smaps, where one read walks a whole mapping and holds the address space for that long.
 */
#pragma once

#include "proc/mappings.h"
#include "proc/process.h"

/* From the kernel's Documentation/admin-guide/mm/pagemap.rst. */
#define ENTRY_PRESENT (1ULL << 63)
#define ENTRY_SWAPPED (1ULL << 62)
#define ENTRY_FILE (1ULL << 61)
#define ENTRY_GUARD (1ULL << 58)
#define ENTRY_EXCLUSIVE (1ULL << 56)
#define ENTRY_FRAME ((1ULL << 55) - 1)
#define ENTRY_SWAP_TYPE_BITS 5

#define BATCH_PAGES 8192

struct page_batch {
    const struct mapping *mapping;
    struct range pages; /* their numbers */
    /* By a page's number modulo BATCH_PAGES. They reach as far as the pymalloc pools at both ends. */
    const uint64_t *entries;
};

/* Returns how many pages of the batch take memory or swap. */
typedef uint64_t batch_visitor(void *context, const struct page_batch *batch);

enum walk_end {
    WALK_COMPLETE,
    WALK_PROCESS_GONE,
    WALK_HELD_OFF, /* the process stayed near a limit on memory for `timeout_us` */
};

/* Visits no address twice, in no set order. It leaves out batches without pages, unless they start a mapping.
 */
enum walk_end page_walk(const struct process *process, gint64 timeout_us, batch_visitor *visit,
                        void *context);
