/* Lets the shim identify the calling thread on arm64 without calling the C library. */
#pragma once

#include <linux/types.h>

static inline __attribute__((always_inline)) __u64 thread_pointer(void)
{
    return (__u64)__builtin_thread_pointer();
}
