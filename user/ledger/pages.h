/*
 * The private structures that page_tracker.c, page_attribution.c and heap_charges.c share. Other files use
 * the headers of those modules.
 *
 * Each process has a record for each of its sampled pages. Records that descend from the same page, by a fork
 * or by mapping the same part of a file, share an origin, which is how a page is counted once. All of this is
 * protected by the collect lock.
 */
#pragma once

#include "base/residency.h"
#include "ledger/fills.h"
#include "ledger/heap_estimate.h"
#include "page_sampler.h"

#define FREE_BYTES_UNKNOWN UINT16_MAX

/* A page as it first entered the job. All records of the page and of its copy-on-write copies share this. */
struct page_origin {
    uint32_t ref_count;          /* the number of records that point here */
    uint16_t initial_free_bytes; /* the bytes in it that an allocator had free at the attach */
    bool is_pre_attach;          /* it was resident at the attach */
    bool was_charged;            /* it has been counted as allocated, so a further charge is a transfer */
    uint64_t file_frame;         /* identifies the file and offset; 0 for a private page */
    struct page_record *first_record; /* the list of its records during attribution; otherwise NULL */
};

/* The stack and time of a fault or system call that touched a page. */
struct page_touch {
    const struct stack *stack;
    uint64_t time_ns;   /* 0 if none was seen */
    bool is_pre_attach; /* not a fault: mremap moved a page from before the attach to this address */
};

/* One sampled page in one process. */
struct page_record {
    uint64_t address, frame; /* `frame` is as in struct resident_page */
    struct page_tracker *tracker;
    struct page_origin *origin;     /* NULL until it is known where the page came from */
    struct page_touch first, write; /* the first touch, and the last write that may have copied the page */
    uint64_t inherited_write_ns;    /* the time of the parent's `write` at the fork */
    uint64_t moved_ns;              /* when mremap last moved the page, or 0 */
    struct account *account;        /* the account that it is charged to, or NULL */
    struct page_record *next;       /* in the origin's list */
    /* The bytes in the page that an allocator has free: at the last poll, and when it was first seen. */
    uint16_t free_bytes, initial_free_bytes;
    uint8_t backing;     /* an enum page_backing */
    bool is_polled;      /* a page poll has found it */
    bool is_heap;        /* it belongs to a heap, a pool or a block that has its own mapping */
    bool is_pool;        /* it belongs to a pymalloc pool */
    bool is_preexisting; /* it had contents before the attach, or before the fork of this process */
};

struct sampled_pages {
    struct ledger *ledger;
    const struct stack *no_fault_seen;
    uint32_t level;
    GPtrArray *trackers;      /* oldest first */
    GHashTable *file_origins; /* by `file_frame` */
    uint64_t samples;         /* see sampled_pages_samples() */
    /*
     * Bytes in pages from before the attach that have left the job: those that were in use, and those that
     * were free. The second covers only processes that have ended.
     */
    int64_t pre_attach_used_gone, pre_attach_free_gone;
    int64_t pre_attach_ended; /* the sum of `pre_attach_gone` over the processes that have ended */
};

/* What one process's heap contributes to struct growth_breakdown, apart from its blocks. All are in bytes. */
struct heap_terms {
    int64_t kept, non_resident, pre_attach_freed;
    int64_t gain; /* the increase in the heap memory that is in use */
};

struct page_tracker {
    struct sampled_pages *table;
    struct ledger_owner *owner;
    struct live_allocs *blocks, *pools;
    struct page_tracker *parent; /* NULL if the parent has ended, or if either has called exec */
    uint64_t forked_ns;

    /*
     * Both trees are by page address. `records` has the sampled pages. `touches` has recent faults at any
     * page, which explain sampled pages nearby that had no fault of their own.
     */
    GTree *records, *touches;
    struct fills *fills;
    struct page_touch lost; /* for unexplained pages, from a loss of events until the next poll */
    GArray *block_pages;    /* ranges outside glibc's heaps that the sampled blocks account for */
    GArray *dropped;        /* ranges released since the current poll began, or NULL */
    GArray *free_chunks, *initial_free_chunks; /* ranges: at the last poll, and at the attach or fork */
    uint64_t polled_ns;                        /* when the last applied poll started */
    /* Bytes in non-file pages from before the attach that this process was the last to have. */
    int64_t pre_attach_gone;
    int64_t pre_attach_free_gone; /* the bytes that were free in such pages */
    uint32_t pool_bytes;          /* the size of a pymalloc pool, or 0 */

    bool samples_objects;       /* small objects are among its blocks, and it has no pools */
    bool is_heap_tracked;       /* its allocators are probed, at least in bursts */
    bool claims_whole_mappings; /* see heap_charges_pause() */
    struct heap_terms terms;    /* from the last attribution */
    struct heap_estimate *estimate;
    uint64_t stackless_bytes[HOST_KINDS]; /* what is charged to the kinds that have no stack */
};

/* Returns the bytes that one sampled page represents. */
static inline uint64_t page_weight(const struct sampled_pages *table)
{
    return PAGE_BYTES << table->level;
}

/*
 * Returns the amount for `bytes` estimated from pages sampled at `level`. The variance is that of scattered
 * pages. A contiguous range is sampled evenly, so its real variance is lower.
 */
static inline struct amount pages_amount(uint64_t bytes, uint32_t level)
{
    return (struct amount){bytes, (double)bytes / PAGE_BYTES,
                           .variance = (double)bytes * (double)((PAGE_BYTES << level) - PAGE_BYTES)};
}

/* Returns the amount that one sampled page is charged. */
static inline struct amount page_amount(const struct sampled_pages *table)
{
    return pages_amount(page_weight(table), table->level);
}

/* Returns whether a page belongs to a heap, a pool or a block that has its own mapping. */
static inline bool page_is_heap(const struct page_tracker *tracker, const struct resident_page *page)
{
    struct range extent = {page->address, page->address + PAGE_BYTES};
    return page->backing == PAGE_PRIVATE &&
           (page->is_heap ||
            ranges_overlap(tracker->block_pages, tracker->claims_whole_mappings ? page->mapping : extent));
}

/* Returns an address as a key for a GTree or a GHashTable. */
static inline gpointer address_key(uint64_t address)
{
    return GSIZE_TO_POINTER(address);
}

/* Releases the page from the account that it is charged to, if there is one. */
void page_record_uncharge(struct page_record *record);
