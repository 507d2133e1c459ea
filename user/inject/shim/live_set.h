/*
 * The set of sampled blocks that are alive, so that only their frees are reported. It takes no lock: only the
 * thread that has a block in hand adds or removes it. A filter of counters answers for nearly all others.
 */
#pragma once

#include "downsampling.h"
#include "state.h"

/* Neighbours share a counter, so the filter is about as warm in the cache as the heap is. */
#define FILTER_GRAIN_BITS 12
#define TIER_GROWTH_BITS 3
#define KEYS_BEFORE_DOWNSAMPLING (1 << 19)
#define KEYS_PER_LEVEL (1 << 16)

INLINE __u16 *counter_of(__u64 key)
{
    return &STATE->filter[(key >> FILTER_GRAIN_BITS) % (1U << SHIM_FILTER_BITS)];
}

INLINE bool live_set_may_have(__u64 key)
{
    return !likely(__atomic_load_n(counter_of(key), __ATOMIC_RELAXED) == 0);
}

INLINE __u64 *bucket_of(__u64 key, __u32 tier)
{
    __u32 bits = SHIM_FIRST_TIER_BITS + tier * TIER_GROWTH_BITS;
    __u32 earlier_buckets = ((1U << bits) - (1U << SHIM_FIRST_TIER_BITS)) / ((1U << TIER_GROWTH_BITS) - 1);
    return STATE->buckets[earlier_buckets + (hash_mix(key, tier) >> (64 - bits))];
}

static __attribute__((noinline)) __u64 *live_set_find(__u64 key)
{
    __u32 tiers_used = load(STATE->tiers_used);
    for (__u32 tier = 0; key && tier < SHIM_TIERS && tiers_used >> tier; tier++) {
        __u64 *bucket = bucket_of(key, tier);
        for (__u32 way = 0; way < SHIM_BUCKET_KEYS; way++) {
            if (load(bucket[way]) == key)
                return &bucket[way];
        }
    }
    return NULL;
}

/*
 * The set's own level of thinning, which rises as it fills and falls as it empties. At the highest level the
 * set is under half full.
 */
INLINE __u32 downsampling_level(void)
{
    __s32 level = (load(STATE->live_keys) - KEYS_BEFORE_DOWNSAMPLING) / KEYS_PER_LEVEL;
    return level < 0 ? 0 : level > DOWNSAMPLING_MAX ? DOWNSAMPLING_MAX : level;
}

/* False if there is no room. */
RARE bool live_set_add(__u64 key)
{
    if (live_set_may_have(key) && live_set_find(key))
        return true;
    for (__u32 tier = 0; tier < SHIM_TIERS; tier++) {
        __u64 *bucket = bucket_of(key, tier);
        for (__u32 way = 0; way < SHIM_BUCKET_KEYS; way++) {
            if (load(bucket[way]) || !__sync_bool_compare_and_swap(&bucket[way], 0, key))
                continue;
            if (!(load(STATE->tiers_used) >> tier & 1))
                __sync_fetch_and_or(&STATE->tiers_used, 1U << tier);
            __sync_fetch_and_add(counter_of(key), 1);
            __sync_fetch_and_add(&STATE->live_keys, 1);
            return true;
        }
    }
    return false;
}

/* Returns whether it was marked. */
INLINE bool live_set_remove(__u64 key)
{
    __u64 *found = live_set_may_have(key) ? live_set_find(key) : NULL;
    if (likely(!found))
        return false;
    __atomic_store_n(found, 0, __ATOMIC_RELEASE);
    __sync_fetch_and_sub(&STATE->live_keys, 1);
    /* Never below zero: the daemon may have wiped the state since the key was found. */
    __u16 count = load(*counter_of(key));
    while (count && !__atomic_compare_exchange_n(counter_of(key), &count, count - 1, false, __ATOMIC_RELAXED,
                                                 __ATOMIC_RELAXED))
        ;
    return true;
}
