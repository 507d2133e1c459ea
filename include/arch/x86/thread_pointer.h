/* What the gate needs of the processor. */
#pragma once

#include <linux/types.h>

/* Every C library keeps it at the start of the thread's own block. */
static inline __attribute__((always_inline)) __u64 thread_pointer(void)
{
    return *(const __u64 __seg_fs *)0;
}
