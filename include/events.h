/* What the BPF programs and the daemon share: probe cookies, map entries and ring buffer records. */
#pragma once

#include "arch/x86/dwarf_registers.h"
#include "downsampling.h"
#include "frame_layout.h"
#include "gpus.h"
#include "page_sampler.h"
#include "pymalloc.h"
#include "size_classes.h"

#define RING_BYTES (16U << 20)
/* Other events leave this much free, so that the blocks which an audit finds have their stacks. */
#define RING_BYTES_FOR_DEFINITIONS (2U << 20)
#define NATIVE_RING_BYTES (64U << 20)
#define STACK_FRAMES_MAX 384
#define THREAD_NAME_BYTES 16
#define POOLS_FOLLOWED_MAX 32768
/* Of the low half of a cookie. The rest is a slot, of which 0 is the daemon's own. */
#define SITE_INFO_BITS 22
#define PROCESS_SLOTS (1 << (32 - SITE_INFO_BITS))

/* What a probed function does, and so how its arguments are read. Those before PROBE_NEW get return probes.
 */
enum probe_role {
    PROBE_MALLOC,           /* (size) */
    PROBE_CALLOC,           /* (count, size) */
    PROBE_CALLOC_BY_MALLOC, /* the same, in an allocator whose calloc calls its malloc */
    PROBE_REALLOC,          /* (block, size) */
    PROBE_MEMALIGN,         /* (alignment, size) */
    PROBE_POSIX_MEMALIGN,   /* (&block, alignment, size) */
    PROBE_VALLOC,           /* (size); unlike malloc, it may call another probed function */
    PROBE_NEW,              /* (size); it can throw, so PROBE_NEW_EXIT stands in for a return probe */
    PROBE_NEW_EXIT,         /* a branch or a return after which the result is settled */
    PROBE_FREE,             /* (block) */
    PROBE_OPEN_POOL,        /* returns the first block of a pool */
    PROBE_MUNMAP,           /* (address, length) */
    PROBE_MREMAP,           /* just after its system call */
    PROBE_MADVISE,          /* (address, length, advice) */
    PROBE_FREE_CODE,        /* (code object) */
    PROBE_MAYBE_SHUTDOWN,   /* called early in the interpreter's shutdown, and perhaps at other times */
    PROBE_EXIT,
    PROBE_LOADER,      /* the dynamic loader's hook for debuggers */
    PROBE_GPU_REPORT,  /* (block, signed size, allocated, reserved, device) */
    PROBE_GPU_FAILURE, /* the same, without a block */
    PROBE_SHIM,        /* (union shim_report, block, size) */
};

#define FRAME_WORDS_UNKNOWN 127

/* What a probe must know about its own site. */
union site_info {
    struct {
        __u32 role : 5;
        __u32 is_stepped : 1;
        /* For PROBE_NEW_EXIT, in the processor's own numbering. */
        __u32 result_register : 4;
        __u32 is_conditional : 1;
        __u32 condition : 4;
        __u32 frame_words : 7; /* that it has yet to take off the stack */
    };
    __u32 bits : SITE_INFO_BITS;
};

/* An image is one process between two execs. When the count wraps, the slot still tells the living apart. */
static inline __u32 image_number(__u32 count, __u32 slot)
{
    return count * PROCESS_SLOTS + slot;
}

static inline __u64 probe_cookie(__u32 image, __u16 slot, union site_info site_info)
{
    return (__u64)image << 32 | (__u64)slot << SITE_INFO_BITS | site_info.bits;
}

static inline __u32 cookie_image(__u64 cookie)
{
    return cookie >> 32;
}

static inline __u32 cookie_slot(__u64 cookie)
{
    return (__u32)cookie >> SITE_INFO_BITS;
}

static inline union site_info cookie_site_info(__u64 cookie)
{
    return (union site_info){.bits = (__u32)cookie};
}

static inline enum probe_role cookie_role(__u64 cookie)
{
    return cookie_site_info(cookie).role;
}

/* Once an image is not running, nothing about it changes in the maps: they hold its last state. */
enum image_state {
    IMAGE_RUNNING,
    IMAGE_BORROWING, /* a vfork child, which has no memory of its own */
    IMAGE_ENDING,    /* its pools are being read for the last time */
    IMAGE_SHUT_DOWN,
    IMAGE_EXITING,
    IMAGE_REPLACED,
    IMAGE_GONE,
};

enum image_cause {
    STARTED_BEFORE_ATTACH, /* or before it was found in a cgroup */
    STARTED_BY_FORK,
    STARTED_BY_VFORK,
    STARTED_BY_EXEC,
};

struct image_start {
    __u64 time_ns;
    __u32 pid; /* as the daemon sees it */
    __u32 cause;
    __u32 source_image; /* the one that forked, or that was replaced */
};

/* Two values of r_state in struct r_debug of <link.h>. */
enum {
    LOADER_IS_CONSISTENT = 0,
    LOADER_IS_DELETING = 2
};

struct python_description {
    __u64 loader_state;       /* address of that; 0 for a loader that never unloads */
    __u64 runtime;            /* address of _PyRuntime */
    __u64 code_type;          /* address of PyCode_Type */
    __u32 pthread_key_blocks; /* their list's offset from the thread pointer; 0 if there is no key to go by */
    struct frame_layout layout;
};

/* What the probes cost a process. */
enum probe_counter {
    COUNTER_CALLS,       /* hits of sites that have no return probe */
    COUNTER_ALLOCATIONS, /* entries of those that have one */
    COUNTER_RETURNS,
    COUNTER_STEPS,   /* hits that were single-stepped as well */
    COUNTER_WALK_NS, /* time in the frame walker */
    COUNTER_PASSES,  /* blocks that passed the gate, estimated from those that it sampled */
    PROBE_COUNTERS
};

/* Threads on different processors count in different cache lines. */
#define COUNTER_STRIPES 8
#define COUNTER_STRIPE_WORDS 8

/* A slot, which the daemon has mapped. It belongs to one process, through all of its execs. */
struct watched_process {
    __u64 counters[COUNTER_STRIPES][COUNTER_STRIPE_WORDS];
    __u32 image; /* 0 in a free slot */
    __u32 state;
    struct image_start start;

    /* The daemon says that a thing holds by storing the image's number, so an exec undoes it without a race.
     */
    __u32 described_image;  /* `python` is filled in */
    __u32 probed_image;     /* the probes outside the allocators are in place */
    __u32 enabled_image;    /* those on the allocators too */
    __u32 lasting_image;    /* its last state may become the result */
    __u32 oom_killed_image; /* BPF says this one */
    struct python_description python;

    __u32 unloads; /* it goes up before and after the loader unmaps a library */
    __u64 newest_pools[POOL_SIZE_CLASSES];
} __attribute__((aligned(64)));

enum kernel_loss {
    KERNEL_LOST_EVENT,
    KERNEL_LOST_BLOCK,
    KERNEL_LOST_POOL,
    KERNEL_LOST_CALL,
    KERNEL_LOST_PROCESS,
    KERNEL_LOSS_KINDS,
};

/* The key of blocks, pools and code objects. */
struct map_key {
    __u64 address;
    __u32 image;
    __u32 is_provisional; /* code that was seen before anything could report it freed */
};

struct block_record {
    __u64 stack;
    __u64 allocated_ns; /* tells a block from others that had its address */
    __u64 size : 57;
    __u64 halvings : 6; /* see thinning.h */
    __u64 is_object : 1;
};

struct pool_record {
    __u64 stack;
    __u64 allocated_ns;
    __u32 block_bytes;
    __u32 used_blocks; /* when BPF last read the header */
};

struct code_record {
    __u32 id;
    __s32 first_traceable; /* the instruction at which a frame has been set up */
    __u32 epoch;
};

enum event_type {
    EVENT_BLOCK_ALLOCATED,
    EVENT_BLOCK_FREED,
    EVENT_BLOCK_RESIZED, /* freed by realloc, whose new block follows at once if it is sampled */
    EVENT_POOL_READ,
    EVENT_ARENA_FREED,
    EVENT_STACK,
    EVENT_CODE,
    EVENT_CODE_FREED,
    EVENT_PAGE_FAULT,
    EVENT_PAGES_FILLED,
    EVENT_HEAP_MAPPED,
    EVENT_PAGES_UNMAPPED,
    EVENT_PAGES_DISCARDED,
    EVENT_PAGES_REMAPPED,
    EVENT_GPU_ALLOCATED,
    EVENT_GPU_FREED,
    EVENT_GPU_FAILED,
    EVENT_NATIVE_STACK,
    /* From here on they are about the job. */
    EVENT_IMAGE_STARTED,
    EVENT_STATE_CHANGED,
    EVENT_LIBRARIES_CHANGED,
};

/* Starts every record, and is the whole of those that have no structure below. */
struct event {
    __u32 type;
    __u32 image;
    __u64 value; /* an address; the id of a stack or code object; a slot; a state */
};

struct block_event {
    struct event head;
    struct block_record block;
    __u64 freed_ns;
};

/* The totals are for a GPU, whose events have a gpu_block_key as their subject. */
struct allocation_event {
    struct block_event block;
    __u64 allocated_bytes, reserved_bytes;
};

#define NATIVE_STACK_PAGES_MAX 16
#define THREAD_STACK_BYTES_MAX (8U << 20)

/* Where a thread stands when its registers are taken. */
enum native_start {
    NATIVE_AT_RETURN, /* in the caller of the allocator */
    NATIVE_AT_ENTRY,  /* of the gate's site, which no file describes */
    NATIVE_WITHIN,    /* a function of the allocator */
};

struct native_stack {
    __u64 registers[DWARF_REGISTERS];
    __u64 start;             /* of the copy */
    __u64 interpreter_frame; /* an address in the frame of the innermost loop of the interpreter, or 0 */
    __u32 pages, unloads;
    __u32 how, has_python_frames;
};

/* Sent in place of the allocation that it holds. */
struct native_event {
    struct event head;
    struct allocation_event allocation;
    struct native_stack native;
    __u8 stack[];
};

struct pool_event {
    struct event head;
    struct pool_record pool;
};

struct fault_event {
    struct event head;
    __u64 stack; /* 0 if none was taken */
    __u64 time_ns;
    __u32 is_write;
    __u32 was_present;
};

enum fill_scope {
    FILL_IN_RANGE,       /* that the call was given */
    FILL_IN_NEW_MAPPING, /* that the call is making; the range may be larger than that */
    FILL_ANYWHERE,       /* the range is only a guess: the thread's newest mapping */
};

/* A system call is adding pages to the process. The subject is the start of the range. */
struct fill_event {
    struct event head;
    __u64 bytes;
    __u64 stack;
    __u64 time_ns;
    __u64 scope;
};

/* The subject is the mapping's new address. */
struct remap_event {
    struct event head;
    __u64 bytes;
    __u64 old_address, old_bytes;
    __u64 time_ns;
};

struct range_event {
    struct event head;
    __u64 bytes;
};

struct start_event {
    struct event head;
    struct image_start start;
};

#define CODE_UNREADABLE 0

struct code_position {
    __u32 code;        /* an id from an earlier EVENT_CODE, or CODE_UNREADABLE */
    __s32 instruction; /* in 2-byte units; negative before the first */
};

/* Sent before the first event that names the stack, and cut after the last frame. */
struct stack_event {
    struct event head;
    __u32 depth;
    __u32 is_cut;
    __u32 tid;       /* as the daemon sees it */
    __u32 inner_tid; /* as the target sees it */
    __u64 root_self; /* the outermost frame's first local: in a threading.Thread, that object */
    char thread_name[THREAD_NAME_BYTES];
    struct code_position frames[STACK_FRAMES_MAX]; /* innermost first */
};

#define CODE_NAME_COPY_BYTES 512
#define CODE_FILE_COPY_BYTES 1024
#define CODE_LINES_COPY_BYTES (256U << 10)

/* An object that a code object refers to. It is copied whole, header and all, or not at all. */
struct code_part {
    __u64 address;
    __u64 copied_bytes;
};

/* The parts' addresses are 0 if BPF could not read the code object itself. */
struct code_summary {
    struct event head;
    __u64 address;
    __s64 first_line;
    struct code_part name, file, lines;
};

/* Sent on first sight, while the code is running: it may be freed before the daemon could look. */
struct code_event {
    struct code_summary code;
    __u8 name_copy[CODE_NAME_COPY_BYTES];
    __u8 file_copy[CODE_FILE_COPY_BYTES];
    __u8 lines_copy[];
};

static inline bool code_is_copied(const struct code_summary *code)
{
    return code->name.copied_bytes && code->file.copied_bytes && code->lines.copied_bytes;
}
