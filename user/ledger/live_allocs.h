/*
 * The blocks, or the pools, that one process holds, and the ledger kept in step with them.
 * A holding is known by its address and its time of birth, so news that comes twice or late does no harm.
 */
#pragma once

#include "ledger/ledger.h"

struct live_alloc {
    uint64_t address;
    uint64_t allocated_ns;
    struct account *account;
    uint64_t bytes;
    uint64_t unit_bytes; /* the size of the block, or of each block in the pool */
    double chance;       /* that it was sampled; it can be changed while it is empty */
    uint8_t halvings;    /* of a block's chance, by thinning */
    bool confirmed;      /* for live_allocs_drop_unconfirmed */
};

struct live_allocs;

struct live_allocs *live_allocs_new(struct ledger *ledger);
/* Releases from the ledger all that is still held. */
void live_allocs_free(struct live_allocs *allocs);
DEFINE_SCOPED(live_allocs)

/* NULL unless the holding at this address was born at this time. */
struct live_alloc *live_allocs_find(struct live_allocs *allocs, uint64_t address, uint64_t allocated_ns);

bool live_allocs_has(const struct live_allocs *allocs, uint64_t address);

/* Adds an empty holding. One that had the address must be gone by now, and is dropped. */
struct live_alloc *live_allocs_add(struct live_allocs *allocs, uint64_t address, uint64_t allocated_ns,
                                   struct account *account);

/* Growth counts as allocation. */
void live_allocs_resize(struct live_allocs *allocs, struct live_alloc *alloc, uint64_t bytes);

/* Doubles what a holding stands for, when half of its fellows have been dropped. */
void live_allocs_double(struct live_allocs *allocs, struct live_alloc *alloc);

/* Does nothing if no holding has the address. */
void live_allocs_drop(struct live_allocs *allocs, uint64_t address);

/* Drops a block whose time of death is known. */
void live_allocs_drop_freed(struct live_allocs *allocs, struct live_alloc *alloc, uint64_t freed_ns);

/* Drops a block that realloc replaces. That is no death, and no dip in its line. */
void live_allocs_replace(struct live_allocs *allocs, struct live_alloc *alloc);

/* Ends a check against the kernel's list, and clears the marks for the next one. */
void live_allocs_drop_unconfirmed(struct live_allocs *allocs);

uint32_t live_allocs_count(const struct live_allocs *allocs);

/* Pointers to all holdings, each valid until it is dropped. */
GPtrArray *live_allocs_list(const struct live_allocs *allocs);

/* Their accounts, which would be idle while a holding is empty. */
void live_allocs_mark(const struct live_allocs *allocs, struct marks *marks);
