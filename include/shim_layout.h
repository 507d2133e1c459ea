/*
 * The memory layout and the reports of the shim, the code that --inject puts into a target to sample
 * allocations there. The shim shares these definitions with user space, which installs it, and with BPF,
 * which receives its reports.
 *
 * The shim reports by calling an empty function that has a uprobe on it.
 */
#pragma once

#include "empty_function.h"
#include "processor.h"
#include "sampler.h"
#include "size_classes.h"

/* The first argument of a report. The second is the block's address, and the third is its size. */
union shim_report {
    struct {
        __u8 event : 8 - DENSITY_BITS; /* an enum shim_event */
        __u8 density : DENSITY_BITS;   /* at which a sampled block was sampled; see sampler.h */
        __u8 is_mapped : 1;            /* glibc has given the block a mapping of its own */
        __u8 halvings : 7;   /* applied by the shim because its live set is nearly full; see downsampling.h */
        __u16 size_class;    /* of the block's chunk, or SIZE_CLASSES if it has none */
        __s32 chunks_gained; /* the net change in that class since the last report about it */
    };
    __u64 bits;
};

/* What a report is about. The order matters: BPF handles the values before SHIM_FREED as allocations. */
enum shim_event {
    SHIM_ALLOCATED,        /* a sampled block from the malloc family */
    SHIM_OBJECT_ALLOCATED, /* a sampled block from CPython's object allocator */
    SHIM_NOT_SAMPLED,      /* a thread's first allocation, or an unsampled block that has its own mapping */
    SHIM_OVERFLOWED,       /* a sampled block that does not fit in the shim's live set */
    SHIM_FREED,            /* a sampled block is being freed */
    SHIM_REALLOCATING,     /* realloc was called on a sampled block; the thread next reports one of these: */
    SHIM_REALLOCATED,      /* realloc has released the old block */
    SHIM_NOT_REALLOCATED,  /* realloc has failed, and the old block is still live */
};

/*
 * The shim's allocator wrappers. Its ELF entry point is not code, but a table that has the offset of each
 * wrapper from the start of the table, in this order.
 */
/* clang-format off */
#define SHIM_ENTRIES(entry) \
    entry(shim_malloc) entry(shim_calloc) entry(shim_realloc) entry(shim_memalign) \
    entry(shim_posix_memalign) entry(shim_new) entry(shim_free) entry(shim_with_context) \
    SHIM_TABLE(entry, shim_object) SHIM_TABLE(entry, shim_first_table) SHIM_TABLE(entry, shim_second_table)
#define SHIM_TABLE(entry, name) entry(name##_malloc) entry(name##_calloc) entry(name##_realloc) entry(name##_free)
/* clang-format on */

/* Which allocator a hook wraps. */
enum shim_family {
    FAMILY_OTHER,
    FAMILY_GLIBC,
    FAMILY_OBJECTS, /* the object allocator of a free-threaded build, which serves every size */
};

/* Describes one hooked allocator function. The shim's wrapper receives it as its fourth argument. */
struct shim_hook {
    __u64 original; /* the address at which to call the hooked function */
    /*
     * For operator new, the address of the nothrow form, which returns NULL where the hooked form would
     * throw. For an entry of CPython's allocator tables, the function that the entry pointed to before it was
     * hooked.
     */
    __u64 attempt;
    __u64 family; /* an enum shim_family */
};

/* The shim hooks the allocator tables of CPython's `mem` and `obj` domains. */
#define HOOKED_TABLES 2

/* The functions of one table, in the order of CPython's PyMemAllocatorEx. */
enum object_function {
    OBJECT_MALLOC,
    OBJECT_CALLOC,
    OBJECT_REALLOC,
    OBJECT_FREE,
    OBJECT_FUNCTIONS
};

/* Rounds a size up, so that it can be mapped by any kernel. */
#define IN_WHOLE_PAGES(bytes) (((bytes) + KERNEL_PAGE_BYTES_MAX - 1) & -(__u64)KERNEL_PAGE_BYTES_MAX)

/*
 * In the target, the shim's mapping has three parts: its ELF file, struct shim_links and struct shim_state.
 * Only the state is writable. The state starts as zeros, also in a forked child, and a shim whose state is
 * all zeros is disabled.
 */
#define SHIM_LINKS_OFFSET (20U << 10)
#define SHIM_STATE_OFFSET IN_WHOLE_PAGES(SHIM_LINKS_OFFSET + sizeof(struct shim_links))

#define SHIM_SITES 1024

/* The read-only data that user space fills in when it links the shim for a process. */
struct shim_links {
    struct shim_hook tables[HOOKED_TABLES][OBJECT_FUNCTIONS];
    /*
     * The empty functions that receive reports. Forked processes share this file, and a hit runs every uprobe
     * on its instruction, so each process uses a different function.
     */
    __u8 sites[SHIM_SITES][EMPTY_FUNCTION_BYTES];
};

/* The settings that user space writes to enable the shim. */
struct shim_config {
    __u16 site;            /* this process's index in shim_links.sites */
    __u16 density;         /* see sampler.h; user space lowers it while the shim runs */
    __u32 sample_interval; /* in bytes */
    __u64 seed;            /* 0 while the shim is disabled, so it is written last */
};

/* The shim has no thread-local storage. It keeps 2^SHIM_THREAD_BITS entries, hashed by thread pointer. */
#define SHIM_THREAD_BITS 11

struct shim_thread {
    __u64 owner; /* the thread pointer of the thread that uses this entry, or 0 */
    __u64 frame; /* the frame address of the wrapper that the thread is in, or 0 */
    __u64 calls; /* counts the allocator calls that took the slow path */
    __u32 quick_object_bytes_max, quick_block_bytes_max; /* the largest requests for the fast paths */
    struct sampler sampler;
    __u32 density; /* at which the sampler drew its current gap */
} __attribute__((aligned(64)));

/*
 * The live set holds the addresses of the sampled live blocks. It is a hash table of buckets, behind a
 * counting filter that rules out nearly all other addresses.
 */
#define SHIM_FILTER_BITS 17
#define SHIM_BUCKET_KEYS 8
/* Each tier has eight times the buckets of the one before, and takes the keys that do not fit there. */
#define SHIM_TIERS 4
#define SHIM_FIRST_TIER_BITS 10
#define SHIM_BUCKETS ((1 + 8 + 64 + 512) << SHIM_FIRST_TIER_BITS)

/* The shim's writable memory. */
struct shim_state {
    struct shim_config config;
    __u32 probes_used;          /* bit N is set once a key has gone into the Nth bucket that it tried */
    __u32 threads_seen;         /* counts the entries of `threads` claimed, to give each a different seed */
    __s32 live_keys;            /* the number of keys in the buckets */
    struct shim_thread objects; /* the sampler for pymalloc's objects, which the GIL lets all threads share */
    struct shim_thread threads[1 << SHIM_THREAD_BITS];
    __s32 chunks_gained[CLASS_STRIPES][SIZE_CLASSES]; /* not yet reported; see size_classes.h */
    __u16 filter[1 << SHIM_FILTER_BITS];
    __u64 buckets[SHIM_BUCKETS][SHIM_BUCKET_KEYS];
};
