/*
 * Remembers one process's recent "fills": system calls that made pages resident without a page fault, such as
 * mmap with MAP_POPULATE, mlock or an O_DIRECT read. When a page poll finds a new page that had no fault, the
 * page tracker looks here for the stack to charge.
 *
 * Not thread-safe: the caller holds the collect lock. Stacks are borrowed, and must be marked with
 * fills_mark() before their table is swept.
 */
#pragma once

#include "base/ranges.h"
#include "profile/stacks.h"

/* One system call, and the addresses that it filled. */
struct fill {
    struct range range;
    const struct stack *stack;
    uint64_t time_ns; /* when the call was last reported, on the monotonic clock */
    bool is_guess;    /* the call did not say where, so it may have filled any other range instead */
};

struct fills;

/* Returns an empty set of fills, which the caller frees with fills_free(). That also accepts NULL. */
struct fills *fills_new(void);
void fills_free(struct fills *fills);

/*
 * Adds a fill for the parts of its range that no earlier fill covers, because a call adds only the pages that
 * are missing. Overlapping fills with the same stack take the new time. Once the set is full, new ranges are
 * dropped.
 */
void fills_add(struct fills *fills, struct fill fill);

/* Removes the range from the set, and splits any fill that extends beyond it. */
void fills_remove(struct fills *fills, struct range range);

/*
 * Copies the fills in `from` to the range that starts at `to`, with a new time, for pages that mremap has
 * moved. The two ranges must not overlap.
 */
void fills_copy(struct fills *fills, struct range from, uint64_t to, uint64_t time_ns);

/* Removes the fills that were last reported before this time. */
void fills_expire(struct fills *fills, uint64_t time_ns);

/* Returns the fill that covers the address, or NULL. The result is valid until the set next changes. */
const struct fill *fills_find(const struct fills *fills, uint64_t address);

/*
 * Returns the most likely fill for an address that none covers: the newest fill that was a guess, or else a
 * neighbouring fill in the same mapping, or else NULL. The result is valid until the set next changes.
 */
const struct fill *fills_guess(const struct fills *fills, uint64_t address, struct range mapping);

/* Marks the stacks of all fills, so that the next sweep of the stack table keeps them. */
void fills_mark(const struct fills *fills, struct marks *marks);
