/*
 * Reads all of a process's page tables through /proc/PID/pagemap, in batches of 32 MiB of addresses. It
 * avoids /proc/PID/smaps, where one read walks a whole mapping and holds the address space for that long.
 *
 * Any thread may walk a process. A walk is slow and can sleep, so do not run one under the collect lock.
 */
#pragma once

#include "proc/mappings.h"
#include "proc/process.h"

#define BATCH_PAGES 8192

/* A run of pages within one mapping. It is valid only during the call of the visitor. */
struct page_batch {
    const struct mapping *mapping;
    struct range pages; /* page numbers, not addresses */
    /*
     * The pagemap entries, indexed by page number modulo BATCH_PAGES. At both ends they extend beyond `pages`
     * to the boundary of a pymalloc pool, so a visitor can look at every page of a pool.
     */
    const uint64_t *entries;
};

/*
 * Handles one batch, and returns how many of its pages are in memory or in swap. The walk uses the sum to
 * tell whether it has missed any.
 */
typedef uint64_t batch_visitor(void *context, const struct page_batch *batch);

enum walk_end {
    WALK_COMPLETE,
    WALK_PROCESS_GONE,
    WALK_NEAR_OOM, /* the process stayed close to an OOM kill for `timeout_us`, so the walk stopped */
};

/*
 * Calls `visit` for the batches of every mapping, in no particular order, and never twice for one address. It
 * skips a batch that has no pages, unless the batch starts an accessible mapping. Mappings of 64 GiB or more,
 * and PROT_NONE mappings, are walked only if the others do not account for the process's RSS and swap. A
 * mapping that is both is never walked.
 */
enum walk_end page_walk(const struct process *process, gint64 timeout_us, batch_visitor *visit,
                        void *context);
