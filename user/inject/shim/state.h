/*
 * How the shim reaches its data and reports to BPF. Nothing relocates the shim, so its links and its state
 * lie at fixed distances from its ELF header; see shim_layout.h.
 */
#pragma once

#include <stddef.h>

#include "shim_layout.h"

#define likely(condition) __builtin_expect(!!(condition), 1)
#define INLINE static inline __attribute__((always_inline))
#define COLD static __attribute__((noinline, cold, unused))

extern char __ehdr_start[] __attribute__((visibility("hidden")));

#define LINKS ((const struct shim_links *)(__ehdr_start + SHIM_LINKS_OFFSET))
#define STATE ((struct shim_state *)(__ehdr_start + SHIM_STATE_OFFSET))

#define load(variable) __atomic_load_n(&(variable), __ATOMIC_ACQUIRE)

/* Returns the empty function on which the profiler has put this process's uprobe. */
INLINE const __u8 *probe_site(void)
{
    return LINKS->sites[STATE->config.site % SHIM_SITES];
}

/* Sends an event to BPF, which reads the arguments when the call hits the uprobe. */
INLINE void report(union shim_report what, __u64 block, __u64 bytes)
{
    ((void (*)(__u64, __u64, __u64))probe_site())(what.bits, block, bytes);
}

/* Returns a report of the event that carries no size class. */
INLINE union shim_report simple_report(enum shim_event event)
{
    return (union shim_report){{.event = event, .size_class = SIZE_CLASSES}};
}
