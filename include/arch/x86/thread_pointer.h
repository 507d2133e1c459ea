/* Lets the shim identify the calling thread on x86-64 without calling the C library. */
#pragma once

#include <linux/types.h>

/*
 * Returns the calling thread's thread pointer. The TLS ABI requires the first word of the thread control
 * block to point to the block itself, so this works with every C library.
 */
static inline __attribute__((always_inline)) __u64 thread_pointer(void)
{
    return *(const __u64 __seg_fs *)0;
}
