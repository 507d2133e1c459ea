/* A block on a GPU is known by one word, which has its device's index above its address. */
#pragma once

#include <linux/types.h>

#define GPUS_MAX 16
#define GPU_ADDRESS_BITS 60
/* torch's smallest block. It stands for the sampling interval when the GPU blocks are thinned. */
#define GPU_BLOCK_BYTES_MIN 512

static inline __u64 gpu_block_key(__u64 address, __u32 device)
{
    return address % (1ULL << GPU_ADDRESS_BITS) | (__u64)device << GPU_ADDRESS_BITS;
}

static inline __u32 gpu_of_block(__u64 key)
{
    return key >> GPU_ADDRESS_BITS;
}
