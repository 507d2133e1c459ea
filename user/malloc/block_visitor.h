/* The callback through which each allocator's reader lists its memory. */
#pragma once

#include <stdbool.h>

#include "base/ranges.h"

struct block_visitor {
    /*
     * Receives the usable bytes of a block that is in use, or a range that the allocator holds as free.
     * Neighbours in a heap come in the order of their addresses. It returns false to stop the listing.
     */
    bool (*visit)(struct block_visitor *visitor, struct range range, bool is_free);
    bool is_stopped;
    unsigned failures; /* heaps or records that failed their checks, and were skipped */
};

static inline void visit_block(struct block_visitor *visitor, struct range range, bool is_free)
{
    visitor->is_stopped = visitor->is_stopped || !visitor->visit(visitor, range, is_free);
}
