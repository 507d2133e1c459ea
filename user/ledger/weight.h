/* Converts a block that sampler.h has chosen into an unbiased estimate of the bytes that it represents. */
#pragma once

#include <math.h>
#include <stdint.h>

/*
 * Returns a sampled block's size divided by the probability that it was sampled. `size` must not be 0. Any
 * thread may call it.
 */
static inline uint64_t sample_weight(uint64_t size, uint32_t interval)
{
    if (size >= interval)
        return size;
    return (uint64_t)llround((double)size / -expm1(-(double)size / interval));
}
