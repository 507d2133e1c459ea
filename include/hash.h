/* The 64-bit hash function behind stack ids, hash tables and the sampler's random numbers. */
#pragma once

#include <linux/types.h>

/* Mixes `word` into `hash` with SplitMix64's increment and output function. Any thread may call it. */
static inline __u64 hash_mix(__u64 hash, __u64 word)
{
    __u64 x = (hash ^ word) + 0x9e3779b97f4a7c15ULL;
    x = (x ^ (x >> 30)) * 0xbf58476d1ce4e5b9ULL;
    x = (x ^ (x >> 27)) * 0x94d049bb133111ebULL;
    return x ^ (x >> 31);
}
