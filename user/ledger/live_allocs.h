/*
 * The blocks, or the pools, that one process holds, and the ledger kept in step with them.
 * A holding is known by its address and its time of birth, so news that comes twice or late does no harm.
 */
#pragma once

#include "ledger/ledger.h"

struct holding {
    uint64_t address;
    uint64_t born_ns;
    struct account *account;
    uint64_t bytes;
    uint64_t unit_bytes; /* the size of the block, or of each block in the pool */
    double chance;       /* that it was sampled; it can be changed while it is empty */
    uint8_t halvings;    /* of a block's chance, by thinning */
    bool confirmed;      /* for holdings_drop_unconfirmed */
};

struct holdings;

struct holdings *holdings_new(struct ledger *ledger);
/* Releases from the ledger all that is still held. */
void holdings_free(struct holdings *holdings);
DEFINE_SCOPED(holdings)

/* NULL unless the holding at this address was born at this time. */
struct holding *holdings_find(struct holdings *holdings, uint64_t address, uint64_t born_ns);

bool holdings_has(const struct holdings *holdings, uint64_t address);

/* Adds an empty holding. One that had the address must be gone by now, and is dropped. */
struct holding *holdings_add(struct holdings *holdings, uint64_t address, uint64_t born_ns,
                             struct account *account);

/* Growth counts as allocation. */
void holdings_resize(struct holdings *holdings, struct holding *holding, uint64_t bytes);

/* Doubles what a holding stands for, when half of its fellows have been dropped. */
void holdings_double(struct holdings *holdings, struct holding *holding);

/* Does nothing if no holding has the address. */
void holdings_drop(struct holdings *holdings, uint64_t address);

/* Drops a block whose time of death is known. */
void holdings_end(struct holdings *holdings, struct holding *holding, uint64_t freed_ns);

/* Drops a block that realloc replaces. That is no death, and no dip in its line. */
void holdings_give_way(struct holdings *holdings, struct holding *holding);

/* Ends a check against the kernel's list, and clears the marks for the next one. */
void holdings_drop_unconfirmed(struct holdings *holdings);

uint32_t holdings_count(const struct holdings *holdings);

/* Pointers to all holdings, each valid until it is dropped. */
GPtrArray *holdings_list(const struct holdings *holdings);

/* Their accounts, which would be idle while a holding is empty. */
void holdings_mark(const struct holdings *holdings, struct marks *marks);
