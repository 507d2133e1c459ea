/*
 * The recent system calls of one process that added pages with no page fault, by the addresses that they
 * filled. A survey asks here for the line of a new page.
 */
#pragma once

#include "base/ranges.h"
#include "profile/stacks.h"

struct fill {
    struct range range;
    const struct stack *stack;
    uint64_t time_ns;
    bool is_guess; /* the call may have filled any other range instead */
};

struct fills;

struct fills *fills_new(void);
void fills_free(struct fills *fills);

/* Earlier fills keep the addresses that they have, since a call adds only the pages that are missing. */
void fills_add(struct fills *fills, struct fill fill);
void fills_remove(struct fills *fills, struct range range);

/* Adds the fills of `from` again at `to`, as of this time. */
void fills_copy(struct fills *fills, struct range from, uint64_t to, uint64_t time_ns);

/* Forgets those that were last reported before this time. */
void fills_expire(struct fills *fills, uint64_t time_ns);

/* Both return NULL if there is none. The result is valid until the next change. */
const struct fill *fills_find(const struct fills *fills, uint64_t address);
/* For an address that no fill has: the newest fill that was a guess, or else a neighbour in the same mapping.
 */
const struct fill *fills_guess(const struct fills *fills, uint64_t address, struct range mapping);

void fills_mark(const struct fills *fills, struct marks *marks);
