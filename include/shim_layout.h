/* What the gate shares with the daemon, which puts it into a target, and with BPF, to which it reports. */
#pragma once

#include "arch/x86/empty_function.h"
#include "sampler.h"
#include "size_classes.h"

/* The first argument at the probed site. The second is a block's address, and the third its size. */
union shim_report {
    struct {
        __u8 event;
        __u8 is_mapped : 1;  /* glibc has given the block a mapping of its own */
        __u8 halvings : 7;   /* of its chance, because the gate's set is filling up; see thinning.h */
        __u16 size_class;    /* SIZE_CLASSES for none */
        __s32 chunks_gained; /* in that class, since the last report on it */
    };
    __u64 bits;
};

enum shim_event {
    SHIM_ALLOCATED,
    SHIM_OBJECT_ALLOCATED,
    SHIM_NOT_SAMPLED, /* a thread's first block, or one that is mapped */
    SHIM_OVERFLOWED,  /* a sampled block for which the gate has no room */
    SHIM_FREED,
    SHIM_REALLOCATING, /* one of the next two follows, from the same thread */
    SHIM_REALLOCATED,
    SHIM_NOT_REALLOCATED,
};

/* The gate's functions. Its ELF entry point is a table of their distances from that table, in this order. */
/* clang-format off */
#define SHIM_ENTRIES(entry) \
    entry(shim_malloc) entry(shim_calloc) entry(shim_realloc) entry(shim_memalign) \
    entry(shim_posix_memalign) entry(shim_new) entry(shim_free) entry(shim_with_context) \
    SHIM_TABLE(entry, shim_object) SHIM_TABLE(entry, shim_first_table) SHIM_TABLE(entry, shim_second_table)
#define SHIM_TABLE(entry, name) entry(name##_malloc) entry(name##_calloc) entry(name##_realloc) entry(name##_free)
/* clang-format on */

enum shim_family {
    FAMILY_OTHER,
    FAMILY_GLIBC,
    FAMILY_OBJECTS, /* a free-threaded build's own allocator, which takes objects of every size */
};

/* The fourth argument of a function that stands in for one of an allocator's. */
struct shim_hook {
    __u64 original;
    /*
     * For operator new, a function that does the same and gives NULL where it would throw. For an entry of
     * CPython's tables, what was there.
     */
    __u64 attempt;
    __u64 family;
};

/* CPython's `mem` and `obj`. */
#define HOOKED_TABLES 2

/* As in CPython's PyMemAllocatorEx. */
enum object_function {
    OBJECT_MALLOC,
    OBJECT_CALLOC,
    OBJECT_REALLOC,
    OBJECT_FREE,
    OBJECT_FUNCTIONS
};

/*
 * In the target the gate is its ELF file, then struct shim_links, and then struct shim_state. Only the last
 * is writable. It starts as zeros, in a forked child too, and a gate whose state is zeros is asleep.
 */
#define SHIM_LINKS_OFFSET (20U << 10)
#define SHIM_STATE_OFFSET (24U << 10)

#define SHIM_SITES 1024

struct shim_links {
    struct shim_hook tables[HOOKED_TABLES][OBJECT_FUNCTIONS];
    /* Empty functions. Forks share the file, and with a site each no hit has to pass another's probe. */
    __u8 sites[SHIM_SITES][EMPTY_FUNCTION_BYTES];
};

struct shim_config {
    __u32 site;
    __u32 sample_interval;
    __u64 seed; /* written last; 0 while the gate is asleep */
};

#define SHIM_THREAD_BITS 11

struct shim_thread {
    __u64 owner; /* its thread pointer */
    __u64 frame; /* of the allocator call that it is in; else 0 */
    __u64 calls;
    __u64 quick_bytes_max;
    struct sampler sampler;
} __attribute__((aligned(64)));

#define SHIM_FILTER_BITS 17
#define SHIM_BUCKET_KEYS 8
/* Each tier has eight times the buckets of the one before, and takes what that has no room for. */
#define SHIM_TIERS 4
#define SHIM_FIRST_TIER_BITS 10
#define SHIM_BUCKETS ((1 + 8 + 64 + 512) << SHIM_FIRST_TIER_BITS)

struct shim_state {
    struct shim_config config;
    __u32 tiers_used;
    __u32 threads_met;
    __s32 live_keys; /* keys in the buckets */
    struct shim_thread threads[1 << SHIM_THREAD_BITS];
    __s32 chunks_gained[CLASS_STRIPES][SIZE_CLASSES];
    __u16 filter[1 << SHIM_FILTER_BITS];
    __u64 buckets[SHIM_BUCKETS][SHIM_BUCKET_KEYS];
};
