/*
 * Chooses which allocations to record. Sample points fall on the stream of allocated bytes as a Poisson
 * process, and a block is sampled if it contains one.
 *
 * The code uses only integers, because it runs in BPF and in the shim. user/ledger/weight.h converts a
 * sampled block into the bytes that it represents. Each of the target's threads has its own sampler, so
 * nothing here locks.
 */
#pragma once

#include <stdbool.h>

#include "hash.h"

/* Keeps the fixed-point product in sampler_draw_gap within 64 bits. */
#define SAMPLE_INTERVAL_MAX (1U << 30)

/*
 * A run may start by sampling more densely than its sample interval. A block that is sampled at a "density"
 * of N was sampled with the interval `interval >> N`. A density takes this many bits.
 */
#define DENSITY_BITS 3
#define DENSITY_MASK ((1U << DENSITY_BITS) - 1)

struct sampler {
    __u64 seed;
    __u64 draws;      /* random numbers drawn so far; 0 until sampler_start() */
    __u64 bytes_left; /* until the next sample point */
};

/* Returns -ln(x / 2^32) in fixed point, with 24 fractional bits. `x` must not be 0. */
static inline __u64 sampler_minus_log(__u32 x)
{
    __u64 mantissa = x;
    __u64 whole_bits = 1;
    for (unsigned step = 16; step; step /= 2) {
        /* 1 if the top `step` bits are clear. A comparison would multiply the BPF verifier's paths. */
        __u64 clear = ((mantissa >> (32 - step)) - 1) >> 63;
        mantissa <<= clear * step;
        whole_bits += clear * step;
    }
    /* Squaring a mantissa in [1, 2) doubles its logarithm, which shifts out one binary digit of it. */
    __u64 fraction = 0;
    for (int digit = 0; digit < 24; digit++) {
        mantissa = mantissa * mantissa >> 31;
        __u64 carry = mantissa >> 32;
        mantissa >>= carry;
        fraction = fraction << 1 | carry;
    }
    const __u64 ln2_q32 = 2977044472;
    return ((whole_bits << 24) - fraction) * ln2_q32 >> 32;
}

/* Draws the distance to the next sample point: exponentially distributed, with a mean of `interval` bytes. */
static inline void sampler_draw_gap(struct sampler *sampler, __u32 interval)
{
    __u32 uniform = (__u32)hash_mix(sampler->seed, ++sampler->draws) | 1;
    sampler->bytes_left = sampler_minus_log(uniform) * interval >> 24;
}

/* Initializes a sampler. `interval` must be between 1 and SAMPLE_INTERVAL_MAX bytes. */
static inline void sampler_start(struct sampler *sampler, __u64 seed, __u32 interval)
{
    sampler->seed = hash_mix(seed, 0);
    sampler->draws = 0;
    sampler_draw_gap(sampler, interval);
}

/*
 * Counts an allocation, and returns whether it is sampled. A block of `interval` bytes or more is always
 * sampled, and a smaller one with probability 1 - exp(-size / interval).
 */
static inline bool sampler_takes(struct sampler *sampler, __u64 size, __u32 interval)
{
    if (size >= interval)
        return true;
    if (size <= sampler->bytes_left) {
        sampler->bytes_left -= size;
        return false;
    }
    sampler_draw_gap(sampler, interval);
    return true;
}
