/* The gate's own memory, which lies at fixed distances from its code, and the way out to BPF. */
#pragma once

#include <stddef.h>

#include "shim_layout.h"

#define likely(condition) __builtin_expect(!!(condition), 1)
#define INLINE static inline __attribute__((always_inline))
#define RARE static __attribute__((noinline, cold, unused))

extern char __ehdr_start[] __attribute__((visibility("hidden")));

#define LINKS ((const struct shim_links *)(__ehdr_start + SHIM_LINKS_OFFSET))
#define STATE ((struct shim_state *)(__ehdr_start + SHIM_STATE_OFFSET))

#define load(variable) __atomic_load_n(&(variable), __ATOMIC_ACQUIRE)

INLINE const __u8 *own_site(void)
{
    return LINKS->sites[STATE->config.site % SHIM_SITES];
}

INLINE void report(union shim_report what, __u64 block, __u64 bytes)
{
    ((void (*)(__u64, __u64, __u64))own_site())(what.bits, block, bytes);
}

INLINE union shim_report plain(enum shim_event event)
{
    return (union shim_report){{.event = event, .size_class = SIZE_CLASSES}};
}
