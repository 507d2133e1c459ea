/*
 * Reads how much of a pymalloc pool is in use from the pool's header. The functions that take a struct
 * live_allocs need the collect lock. Those that read the process must be called without it.
 */
#pragma once

#include "base/residency.h"
#include "ledger/live_allocs.h"
#include "python/interpreter.h"

/*
 * Returns the usual level of downsampling for pools: one in 2^level is sampled. Pools are sampled at least
 * eight times as densely as blocks. Sampling all of them would double the cost for a program that churns
 * objects.
 */
uint32_t pools_usual_downsampling(uint32_t sample_interval);

/* Returns the bytes that a sampled pool stands for. One pool in 2^halvings was sampled. */
uint64_t pool_weight(const struct live_alloc *pool, uint32_t used_blocks);

/* A pool poll takes three steps. The first returns a new array with one private record for each pool. */
GArray *pools_list(const struct live_allocs *pools);

/*
 * Reads the headers. If the process comes near a memory limit, it drops the unread pools from the array. The
 * result must be discarded if the interpreter has begun to shut down meanwhile.
 */
void pools_read(GArray *readings, const struct interpreter *python);

/* Resizes the pools, except those that an event has changed or replaced since they were listed. */
void pools_apply(struct live_allocs *pools, const GArray *readings);

/* Drops all pools of an arena that has been freed. */
void pools_drop_arena(struct live_allocs *pools, uint64_t arena, uint32_t pool_bytes);

/* Drops the pools that are not sampled at this level, and raises the weights of the others to match. */
void pools_downsample(struct live_allocs *pools, uint32_t downsampling);

/* Marks the pages of a page poll that lie in a pool, of any age, and records how much of each page is free.
 */
void pools_poll_pages(const struct process *process, struct residency *found);
