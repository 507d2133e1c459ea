/*
 * A second sampling, for when the map of live blocks fills. Each level halves the chance that a sampled block
 * is kept, and doubles the size from which all are. The toss is a hash, so BPF and the daemon agree on it,
 * and a higher level keeps only blocks that the lower ones kept.
 */
#pragma once

#include <stdbool.h>

#include "hash.h"

#define DOWNSAMPLING_MAX 24

static inline __u32 downsampling_halvings(__u64 size, __u32 interval, __u32 level)
{
    __u32 halvings = 0;
    /* Counted without a branch, which would multiply the verifier's paths. */
    for (__u32 i = 0; i < DOWNSAMPLING_MAX; i++)
        halvings += ((size - (((__u64)interval << level) >> i)) & ((__u64)i - level)) >> 63;
    return halvings;
}

/* Whether a block that has survived `earlier` halvings, by this toss or by the gate's, survives up to
 * `halvings`. */
static inline bool survives_downsampling(__u64 address, __u64 allocated_ns, __u32 earlier, __u32 halvings)
{
    return !((hash_mix(hash_mix(address, 0), allocated_ns) & ((1ULL << halvings) - 1)) >> earlier);
}
