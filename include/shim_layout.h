/* What the gate shares with the daemon, which puts it into a target, and with BPF, to which it reports. */
#pragma once

#include "sampler.h"
#include "size_classes.h"
#include "arch/x86/empty_function.h"

/* The first argument at the probed site. The second is a block's address, and the third its size. */
union gate_report {
    struct {
        __u8 news;
        __u8 is_mapped : 1;  /* glibc has given the block a mapping of its own */
        __u8 halvings : 7;   /* of its chance, because the gate's set is filling up; see thinning.h */
        __u16 size_class;    /* SIZE_CLASSES for none */
        __s32 chunks_gained; /* in that class, since the last report on it */
    };
    __u64 bits;
};

enum gate_news {
    GATE_ALLOCATED,
    GATE_OBJECT_ALLOCATED,
    GATE_NOT_SAMPLED, /* a thread's first block, or one that is mapped */
    GATE_OVERFLOWED,  /* a sampled block for which the gate has no room */
    GATE_FREED,
    GATE_REALLOCATING, /* one of the next two follows, from the same thread */
    GATE_REALLOCATED,
    GATE_NOT_REALLOCATED,
};

/* The gate's functions. Its ELF entry point is a table of their distances from that table, in this order. */
/* clang-format off */
#define GATE_ENTRIES(entry) \
    entry(gate_malloc) entry(gate_calloc) entry(gate_realloc) entry(gate_memalign) \
    entry(gate_posix_memalign) entry(gate_new) entry(gate_free) entry(gate_with_context) \
    GATE_TABLE(entry, gate_object) GATE_TABLE(entry, gate_first_table) GATE_TABLE(entry, gate_second_table)
#define GATE_TABLE(entry, name) entry(name##_malloc) entry(name##_calloc) entry(name##_realloc) entry(name##_free)
/* clang-format on */

enum gate_family {
    FAMILY_OTHER,
    FAMILY_GLIBC,
    FAMILY_OBJECTS, /* a free-threaded build's own allocator, which takes objects of every size */
};

/* The fourth argument of a function that stands in for one of an allocator's. */
struct gate_hook {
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
 * In the target the gate is its ELF file, then struct gate_links, and then struct gate_state. Only the last
 * is writable. It starts as zeros, in a forked child too, and a gate whose state is zeros is asleep.
 */
#define GATE_LINKS_OFFSET (20U << 10)
#define GATE_STATE_OFFSET (24U << 10)

#define GATE_SITES 1024

struct gate_links {
    struct gate_hook tables[HOOKED_TABLES][OBJECT_FUNCTIONS];
    /* Empty functions. Forks share the file, and with a site each no hit has to pass another's probe. */
    __u8 sites[GATE_SITES][EMPTY_FUNCTION_BYTES];
};

struct gate_orders {
    __u32 site;
    __u32 sample_interval;
    __u64 seed; /* written last; 0 while the gate is asleep */
};

#define GATE_THREAD_BITS 11

struct gate_thread {
    __u64 owner; /* its thread pointer */
    __u64 frame; /* of the allocator call that it is in; else 0 */
    __u64 calls;
    __u64 quick_bytes_max;
    struct sampler sampler;
} __attribute__((aligned(64)));

#define GATE_FILTER_BITS 17
#define GATE_BUCKET_KEYS 8
/* Each tier has eight times the buckets of the one before, and takes what that has no room for. */
#define GATE_TIERS 4
#define GATE_FIRST_TIER_BITS 10
#define GATE_BUCKETS ((1 + 8 + 64 + 512) << GATE_FIRST_TIER_BITS)

struct gate_state {
    struct gate_orders orders;
    __u32 tiers_used;
    __u32 threads_met;
    __s32 marks; /* keys in the buckets */
    struct gate_thread threads[1 << GATE_THREAD_BITS];
    __s32 chunks_gained[CLASS_STRIPES][SIZE_CLASSES];
    __u16 filter[1 << GATE_FILTER_BITS];
    __u64 buckets[GATE_BUCKETS][GATE_BUCKET_KEYS];
};
