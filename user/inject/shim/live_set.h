/*
 * The set of sampled blocks that are still allocated. The shim reports a free only if the block is in this
 * set. Any thread of the target may use it, and it takes no lock: a key is added or removed only by the
 * thread that is allocating or freeing that block.
 *
 * The set is a hash table in several tiers, and a key goes into the first tier whose bucket has room. A
 * counting filter in front of it rules out nearly all blocks that were not sampled with a single load.
 */
#pragma once

#include "downsampling.h"
#include "state.h"

/*
 * All blocks in the same 4 KiB share a counter, so the filter has about the same cache locality as the heap.
 */
#define FILTER_GRAIN_BITS 12
#define TIER_GROWTH_BITS 3
#define KEYS_BEFORE_DOWNSAMPLING (1 << 19)
#define KEYS_PER_LEVEL (1 << 16)
/*
 * A key may try one bucket in each tier, and then four more in the last tier. With only one there, some
 * bucket would overflow by chance at about a million keys.
 */
#define PROBES (SHIM_TIERS + 4)

INLINE __u16 *filter_counter(__u64 key)
{
    return &STATE->filter[(key >> FILTER_GRAIN_BITS) % (1U << SHIM_FILTER_BITS)];
}

/* Returns false if the key is certainly not in the set. */
INLINE bool live_set_may_have(__u64 key)
{
    return !likely(__atomic_load_n(filter_counter(key), __ATOMIC_RELAXED) == 0);
}

INLINE __u64 *bucket_of(__u64 key, __u32 probe)
{
    __u32 tier = probe < SHIM_TIERS ? probe : SHIM_TIERS - 1;
    __u32 bits = SHIM_FIRST_TIER_BITS + tier * TIER_GROWTH_BITS;
    __u32 earlier_buckets = ((1U << bits) - (1U << SHIM_FIRST_TIER_BITS)) / ((1U << TIER_GROWTH_BITS) - 1);
    return STATE->buckets[earlier_buckets + (hash_mix(key, probe) >> (64 - bits))];
}

/* Returns the slot that holds the key, or NULL. */
static __attribute__((noinline)) __u64 *live_set_find(__u64 key)
{
    __u32 probes_used = load(STATE->probes_used);
    for (__u32 probe = 0; key && probe < PROBES && probes_used >> probe; probe++) {
        __u64 *bucket = bucket_of(key, probe);
        for (__u32 way = 0; way < SHIM_BUCKET_KEYS; way++) {
            if (load(bucket[way]) == key)
                return &bucket[way];
        }
    }
    return NULL;
}

/*
 * Returns the shim's own downsampling level, which rises as the set fills and falls as it empties. The set is
 * still less than half full when the level reaches its maximum.
 */
INLINE __u32 downsampling_level(void)
{
    __s32 level = (load(STATE->live_keys) - KEYS_BEFORE_DOWNSAMPLING) / KEYS_PER_LEVEL;
    return level < 0 ? 0 : level > DOWNSAMPLING_MAX ? DOWNSAMPLING_MAX : level;
}

/* Adds the key, unless it is already there. Returns false if all its buckets are full. */
COLD bool live_set_add(__u64 key)
{
    if (live_set_may_have(key) && live_set_find(key))
        return true;
    for (__u32 probe = 0; probe < PROBES; probe++) {
        __u64 *bucket = bucket_of(key, probe);
        for (__u32 way = 0; way < SHIM_BUCKET_KEYS; way++) {
            if (load(bucket[way]) || !__sync_bool_compare_and_swap(&bucket[way], 0, key))
                continue;
            if (!(load(STATE->probes_used) >> probe & 1))
                __sync_fetch_and_or(&STATE->probes_used, 1U << probe);
            __sync_fetch_and_add(filter_counter(key), 1);
            __sync_fetch_and_add(&STATE->live_keys, 1);
            return true;
        }
    }
    return false;
}

/* Removes the key, and returns whether it was in the set. */
INLINE bool live_set_remove(__u64 key)
{
    __u64 *found = live_set_may_have(key) ? live_set_find(key) : NULL;
    if (likely(!found))
        return false;
    __atomic_store_n(found, 0, __ATOMIC_RELEASE);
    __sync_fetch_and_sub(&STATE->live_keys, 1);
    /*
     * The counter must not go below zero, and the profiler may have wiped the state since the key was found.
     */
    __u16 count = load(*filter_counter(key));
    while (count && !__atomic_compare_exchange_n(filter_counter(key), &count, count - 1, false,
                                                 __ATOMIC_RELAXED, __ATOMIC_RELAXED))
        ;
    return true;
}
