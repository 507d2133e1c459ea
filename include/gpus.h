/*
 * Identifies a block of GPU memory by one 64-bit key, which has the device's index above the block's address.
 * Any thread may call these functions.
 */
#pragma once

#include <linux/types.h>

#define GPUS_MAX 16
#define GPU_ADDRESS_BITS 60
/*
 * The smallest block of torch's GPU allocator. GPU blocks are not sampled at first, so this takes the place
 * of the sample interval when they are downsampled.
 */
#define GPU_BLOCK_BYTES_MIN 512

/* Returns the key of a block. `device` must be less than GPUS_MAX. */
static inline __u64 gpu_block_key(__u64 address, __u32 device)
{
    return address % (1ULL << GPU_ADDRESS_BITS) | (__u64)device << GPU_ADDRESS_BITS;
}

/* Returns the device index in a key. It is always less than GPUS_MAX. */
static inline __u32 gpu_of_block(__u64 key)
{
    return key >> GPU_ADDRESS_BITS;
}
