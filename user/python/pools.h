/* The live bytes of the pools that were opened since attach, as their headers give them. */
#pragma once

#include "base/residency.h"
#include "ledger/live_allocs.h"
#include "python/interpreter.h"

/* Pools are sampled at most an eighth as sparsely as blocks. Following them all doubles the cost of object
 * churn. */
uint32_t pools_first_downsampling(uint32_t sample_interval);

/* What a followed pool stands for, when one in 2^thinning is followed. */
uint64_t pool_weight(const struct live_alloc *pool, uint32_t used_blocks, uint32_t downsampling);

/* An array of struct pool_reading. It is of no use if the interpreter has begun to shut down meanwhile. It
 * stops short if the process comes near a limit on memory. */
GArray *pools_read(const struct live_allocs *pools, const struct interpreter *python, uint32_t downsampling);
void pools_apply(struct live_allocs *pools, const GArray *readings);

void pools_drop_arena(struct live_allocs *pools, uint64_t arena, uint32_t pool_bytes);

/* Goes from `thinning - 1` to `thinning`: half of the pools are dropped, and the rest count double. */
void pools_downsample(struct live_allocs *pools, uint32_t downsampling);

/* Marks the pages of a survey that are in a pool, of whatever age, and says how much of each is free. */
void pools_poll_pages(const struct process *process, struct residency *found);
