/*
 * Speeds up the walk along a long linked list whose nodes are scattered. Each node would take system calls of
 * its own, because its address is known only from the node before. So the reader is made to copy memory in
 * bulk. The threading rule is that of the reader.
 */
#pragma once

#include "proc/mem_reader.h"

/* Set only `reader` at first. */
struct chain {
    struct mem_reader *reader;
    uint64_t steps, fetches; /* `fetches` is the reader's count of scattered ones at the last check */
    gint64 copied_us;        /* when the present copy was started, or 0 */
};

/* Call it for each node. `spare_bytes` is the memory that the caller could still use. */
void chain_step(struct chain *chain, uint64_t spare_bytes);

/* Drops the copy, and starts to count anew. */
void chain_end(struct chain *chain);
