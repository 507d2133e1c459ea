/* The other half of sampler.h. */
#pragma once

#include <math.h>
#include <stdint.h>

/* The bytes that a sampled block stands for: its size over the chance that it was taken. */
static inline uint64_t sample_weight(uint64_t size, uint32_t interval)
{
    if (size >= interval)
        return size;
    return (uint64_t)llround((double)size / -expm1(-(double)size / interval));
}
