/*
 * The sampled pages of the whole job. Surveys say which exist, faults say who touched them, and a census
 * charges each once. This header has what space.c and census.c share.
 */
#pragma once

#include "base/residency.h"
#include "ledger/fills.h"
#include "ledger/live_allocs.h"
#include "page_sampler.h"

#define FREE_BYTES_UNKNOWN UINT16_MAX

/* A page as it first came into the job. All copies of it have this in common. */
struct origin {
    uint32_t records;
    uint16_t old_free_bytes;
    bool is_old; /* it was there at attach */
    bool was_charged;
    uint64_t file_frame;       /* 0 for a private page */
    struct page_record *first; /* during a census, a list of its records */
};

struct touch {
    const struct stack *stack;
    uint64_t time_ns; /* 0 if no fault was seen */
    bool is_old;      /* no fault, but a page from before the attach that mremap has moved here */
};

/* One sampled page in one process. */
struct page_record {
    uint64_t address, frame;
    struct page_tracker *tracker;
    struct origin *origin;       /* NULL until a survey finds where the page came from */
    struct touch first, write;   /* the fault that brought it in, and the last that may have copied it */
    uint64_t inherited_write_ns; /* the parent's `write` at the fork */
    uint64_t moved_ns;           /* when mremap last moved it; else 0 */
    struct account *account;     /* NULL if it is charged to nobody */
    struct page_record *next;
    uint16_t free_bytes, old_free_bytes;
    uint8_t backing;
    bool is_polled, is_heap, is_pool;
    bool is_prior; /* it had contents before this process's blocks were recorded */
};

struct sampled_pages {
    struct ledger *ledger;
    const struct stack *no_fault_seen;
    uint32_t level;
    GPtrArray *trackers;      /* eldest first */
    GHashTable *file_origins; /* by frame */
    uint64_t samples;
    /* Of old pages that have left the job: the bytes that were in use, and those free in ended processes. */
    int64_t old_used_gone, old_free_gone;
    int64_t old_ended; /* the sum of `old_gone` over the processes that have ended */
};

/* What the heap of one process adds to the balance, apart from its blocks. */
struct heap_terms {
    int64_t kept, non_resident, pre_attach_freed;
    int64_t gain; /* in use now, less in use before */
};

struct page_tracker {
    struct sampled_pages *table;
    struct ledger_owner *owner;
    struct live_allocs *blocks, *pools;
    struct page_tracker *parent; /* NULL if that has ended, or an exec came between */
    uint64_t forked_ns;

    GTree *records, *touches; /* by address */
    struct fills *fills;
    struct touch lost;   /* for pages without a fault, from a loss of events until the next survey */
    GArray *block_pages; /* ranges outside glibc's heaps that sampled blocks stand for */
    GArray *dropped;     /* ranges given back since the survey began */
    GArray *free_chunks, *old_free_chunks;
    uint64_t polled_ns;
    int64_t old_gone; /* old pages, of no file, that it was the last to have */
    int64_t old_free_gone;
    uint32_t pool_bytes;

    bool samples_objects;                   /* they are among its blocks, and it has no pools */
    bool is_heap_tracked;                   /* its allocators are probed */
    struct heap_terms terms, while_tracked; /* at the last census, and at the last while it was watched */
    uint64_t kept_charged, untracked_charged;
};

static inline uint64_t page_weight(const struct sampled_pages *table)
{
    return PAGE_BYTES << table->level;
}

/* The variance is that of scattered pages. A run of them is sampled evenly, and has less. */
static inline struct amount pages_amount(uint64_t bytes, uint32_t level)
{
    return (struct amount){bytes, (double)bytes / PAGE_BYTES,
                           .variance = (double)bytes * (double)((PAGE_BYTES << level) - PAGE_BYTES)};
}

static inline struct amount page_amount(const struct sampled_pages *table)
{
    return pages_amount(page_weight(table), table->level);
}

static inline gpointer address_key(uint64_t address)
{
    return GSIZE_TO_POINTER(address);
}

void record_discharge(struct page_record *record);
