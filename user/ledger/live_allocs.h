/*
 * The sampled live blocks, or the sampled pymalloc pools, of one process. Every change to them is also
 * applied to the ledger.
 *
 * An allocation is identified by its address together with its allocation time, so an event that arrives
 * twice or late can be recognized and ignored. Not thread-safe: the caller holds the collect lock.
 */
#pragma once

#include "ledger/ledger.h"

/* See collect/tracking/block_check.h. */
#define CHECKED_WORDS 8

/* One sampled block or pool. The set owns it, and it is valid until it is dropped. */
struct live_alloc {
    uint64_t address;
    uint64_t allocated_ns; /* on the monotonic clock */
    struct account *account;
    uint64_t bytes;      /* the bytes that it represents as a sample */
    uint64_t unit_bytes; /* the size of the block, or of each block in the pool */
    double chance;       /* the probability that it was sampled; set it only while `bytes` is 0 */
    uint8_t halvings;    /* how often downsampling has halved its probability */
    bool confirmed;      /* see live_allocs_drop_unconfirmed() */

    /* These are for pauses in the tracking. */
    bool is_carried;      /* it has been through one, so its free may have been missed */
    bool has_own_mapping; /* it is carried, but its free would be seen as an munmap */
    bool is_survivor;     /* see survivors.h */
    bool has_hashes;
    uint8_t changing_words; /* a bit for each hash */
    uint16_t hashes[CHECKED_WORDS];
    float extra_ratio, extra_variance_ratio; /* see live_allocs_extend() */
};

/* Returns all the bytes that are charged for an allocation. */
static inline uint64_t live_alloc_charge(const struct live_alloc *alloc)
{
    return alloc->bytes + (uint64_t)((double)alloc->bytes * alloc->extra_ratio);
}

struct live_allocs;

/* Returns an empty set, which the caller frees with live_allocs_free(). The ledger must outlive it. */
struct live_allocs *live_allocs_new(struct ledger *ledger);

/* Releases all remaining allocations from the ledger, and frees the set. NULL is allowed. */
void live_allocs_free(struct live_allocs *allocs);
DEFINE_SCOPED(live_allocs)

/* Returns the allocation that has this address and this allocation time, or NULL. */
struct live_alloc *live_allocs_find(struct live_allocs *allocs, uint64_t address, uint64_t allocated_ns);

/* Returns the allocation that has this address, or NULL. */
const struct live_alloc *live_allocs_at(const struct live_allocs *allocs, uint64_t address);

/*
 * Adds and returns an allocation of 0 bytes. Set its `unit_bytes` and `chance`, and then call
 * live_allocs_resize(). An earlier allocation at the same address must have been freed, so it is dropped.
 */
struct live_alloc *live_allocs_add(struct live_allocs *allocs, uint64_t address, uint64_t allocated_ns,
                                   struct account *account);

/* Sets the bytes that an allocation represents. An increase counts as newly allocated. */
void live_allocs_resize(struct live_allocs *allocs, struct live_alloc *alloc, uint64_t bytes);

/*
 * Doubles the weight and halves the probability of an allocation that has survived a halving. The added bytes
 * do not count as newly allocated.
 */
void live_allocs_double(struct live_allocs *allocs, struct live_alloc *alloc);

/* Sets `is_carried`. From then on its bytes count as an estimate, unless it has its own mapping. */
void live_allocs_carry(struct live_allocs *allocs, struct live_alloc *alloc);

/*
 * Makes an allocation stand for memory that was allocated while tracking was paused: `ratio` times its own
 * bytes, with a variance of `variance_ratio` times their square. The change does not count as an allocation
 * or a free, and shows no dip in the line's timeline.
 */
void live_allocs_extend(struct live_allocs *allocs, struct live_alloc *alloc, double ratio,
                        double variance_ratio);

/* Releases and frees the allocation at this address, if there is one. */
void live_allocs_drop(struct live_allocs *allocs, uint64_t address);

/* Drops a block that the target freed at `freed_ns`, and records its lifetime. */
void live_allocs_drop_freed(struct live_allocs *allocs, struct live_alloc *alloc, uint64_t freed_ns);

/* Drops a block that realloc has replaced, or that cannot be followed any further. No lifetime is recorded,
 * and its line's timeline shows no dip. */
void live_allocs_forget(struct live_allocs *allocs, struct live_alloc *alloc);

/*
 * Drops every allocation whose `confirmed` flag is not set, and clears the flag in the others. A resync calls
 * this after it has confirmed each allocation that is in the BPF map.
 */
void live_allocs_drop_unconfirmed(struct live_allocs *allocs);

/* Returns the bytes that are charged for the whole set. */
uint64_t live_allocs_total(const struct live_allocs *allocs);

/* Returns the number of allocations in the set. */
uint32_t live_allocs_count(const struct live_allocs *allocs);

/*
 * Returns pointers to all allocations, in no particular order. The caller owns the array, but not the
 * allocations. It is safe to drop allocations while going through it.
 */
GPtrArray *live_allocs_list(const struct live_allocs *allocs);

/*
 * Marks the accounts of all allocations. Otherwise ledger_gc() could free the account of a pool that has 0
 * bytes for the moment.
 */
void live_allocs_mark(const struct live_allocs *allocs, struct marks *marks);
