/*
 * The interface between the BPF programs and the profiler's user-space side: probe cookies, map entries and
 * ring buffer records.
 *
 * An "image" is one process between two execs. Times are nanoseconds on CLOCK_MONOTONIC. Addresses are in the
 * target's address space. Any thread may call the inline functions.
 */
#pragma once

#include "downsampling.h"
#include "dwarf_registers.h"
#include "frame_layout.h"
#include "gpus.h"
#include "page_sampler.h"
#include "pymalloc.h"
#include "resource_records.h"
#include "sampler.h"
#include "size_classes.h"

/* The size of the ring buffer without --native, and its size for a job of one small process. */
#define RING_BYTES (16U << 20)
#define SMALL_RING_BYTES (4U << 20)
/*
 * The part of the ring buffer that only stacks and code objects may use. After events were lost, a resync
 * recovers the blocks from the maps, but it cannot recover their stacks. The small ring reserves half as
 * much.
 */
#define RING_BYTES_FOR_DEFINITIONS (2U << 20)
/* The size of the ring buffer with --native, whose events carry copies of thread stacks. */
#define NATIVE_RING_BYTES (64U << 20)
/* A deeper Python stack loses its outermost frames. */
#define STACK_FRAMES_MAX 384
#define THREAD_NAME_BYTES 16 /* the kernel's TASK_COMM_LEN */
/* User space downsamples the pymalloc pools when it tracks more than this many. */
#define POOLS_SAMPLED_MAX 32768
/*
 * The low 32 bits of a probe cookie hold this many bits of union site_info, and above them the index of a
 * process slot. Slot 0 is reserved for the profiler's own process.
 */
#define SITE_INFO_BITS 22
#define PROCESS_SLOTS (1 << (32 - SITE_INFO_BITS))

/*
 * What a probed function does, which determines how BPF reads its arguments (shown in parentheses). The order
 * matters: the roles before PROBE_NEW are the allocator functions that get a return probe.
 */
enum probe_role {
    PROBE_MALLOC,           /* (size) */
    PROBE_CALLOC,           /* (count, size) */
    PROBE_CALLOC_BY_MALLOC, /* (count, size), in an allocator whose calloc calls its malloc */
    PROBE_REALLOC,          /* (block, size) */
    PROBE_MEMALIGN,         /* (alignment, size) */
    PROBE_POSIX_MEMALIGN,   /* (&block, alignment, size) */
    PROBE_VALLOC,           /* (size); unlike malloc, it may call another probed function */
    PROBE_NEW,              /* (size); operator new can throw, so PROBE_NEW_EXIT replaces a return probe */
    PROBE_NEW_EXIT,         /* a branch or return in operator new at which the result is in a register */
    PROBE_FREE,             /* (block) */
    PROBE_OPEN_POOL,        /* pymalloc's allocate_from_new_pool, which returns the pool's first block */
    PROBE_MUNMAP,           /* (address, length) */
    PROBE_MREMAP,           /* (address, length, new length), probed just after the system call */
    PROBE_MADVISE,          /* (address, length, advice) */
    PROBE_FREE_CODE,        /* (code object); CPython's code_dealloc */
    PROBE_MAYBE_SHUTDOWN,   /* a function that runs early in interpreter shutdown, and at other times */
    PROBE_EXIT,             /* libc's _exit */
    PROBE_LOADER,           /* the dynamic loader's hook for debuggers */
    PROBE_GPU_REPORT,       /* (block, signed size, allocated, reserved, device), from torch */
    PROBE_GPU_FAILURE,      /* (size, allocated, reserved, device): torch has run out of GPU memory */
    PROBE_SHIM,             /* (union shim_report, block, size) */
};

/* The value of site_info.frame_words when the frame's size is unknown or too large for the field. */
#define FRAME_WORDS_UNKNOWN 127

/* What BPF must know about the instruction that a probe is on. It travels in the probe's cookie. */
union site_info {
    struct {
        __u32 role : 5;       /* an enum probe_role */
        __u32 is_stepped : 1; /* the kernel must single-step the instruction, which is slow */
        /* The other fields are for PROBE_NEW_EXIT. Register and condition numbers are as in instructions. */
        __u32 result_register : 4;
        __u32 is_conditional : 1; /* the function returns only if `condition` holds */
        __u32 condition : 4;
        __u32 frame_words : 7; /* words that the function still pops from the stack before it returns */
    };
    __u32 bits : SITE_INFO_BITS;
};

/*
 * Returns the number that identifies an image, given a count of the images so far. The slot is part of the
 * number, so live images have different numbers even after the count wraps.
 */
static inline __u32 image_number(__u32 count, __u32 slot)
{
    return count * PROCESS_SLOTS + slot;
}

/* Packs the value that BPF gets from bpf_get_attach_cookie(). The cookie_*() functions unpack it. */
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

/*
 * The state of an image. BPF changes an image's records in the maps only while it is IMAGE_RUNNING, and once
 * more during IMAGE_ENDING. After that the maps hold what was live when the image ended.
 */
enum image_state {
    IMAGE_RUNNING,
    IMAGE_VFORK_CHILD, /* a vfork child, which shares its parent's memory until it calls exec */
    IMAGE_ENDING,      /* BPF is reading the headers of its pools for the last time */
    IMAGE_SHUT_DOWN,   /* the interpreter is finalizing */
    IMAGE_EXITING,     /* the process has called _exit or received a fatal signal */
    IMAGE_REPLACED,    /* the process has called exec */
    IMAGE_GONE,        /* the last thread has exited */
};

/* How an image began. */
enum image_cause {
    STARTED_BEFORE_ATTACH, /* or before the profiler found it in a cgroup */
    STARTED_BY_FORK,
    STARTED_BY_VFORK,
    STARTED_BY_EXEC,
};

/* When and how an image began. */
struct image_start {
    __u64 time_ns;
    __u32 pid;          /* in the profiler's PID namespace */
    __u32 cause;        /* an enum image_cause */
    __u32 source_image; /* the parent's image after a fork, or the previous image after an exec */
};

/* Two values of r_state in struct r_debug of <link.h>. */
enum {
    LOADER_IS_CONSISTENT = 0,
    LOADER_IS_DELETING = 2
};

/* What BPF needs to know about a process's interpreter. User space fills it in. */
struct python_description {
    __u64 loader_state; /* address of r_debug.r_state, or 0 for a loader that never unloads libraries */
    __u64 runtime;      /* address of _PyRuntime */
    __u64 code_type;    /* address of PyCode_Type */
    /*
     * The offset from the thread pointer to glibc's array of pthread key blocks. It is 0 if the thread state
     * cannot be found by a pthread key, and BPF then searches the interpreters' thread lists.
     */
    __s32 pthread_key_blocks;
    struct frame_layout layout;
};

/* Counters for each process, from which user space estimates the slowdown that the probes cause. */
enum probe_counter {
    COUNTER_CALLS,       /* hits at sites that have no return probe, apart from the shim's */
    COUNTER_ALLOCATIONS, /* entries to functions that have a return probe, and reports from the shim */
    COUNTER_RETURNS,     /* hits of return probes */
    COUNTER_STEPS,       /* hits that the kernel also had to single-step */
    COUNTER_WALK_NS,     /* time spent walking Python frames and copying native stacks */
    COUNTER_SHIM_CALLS,  /* allocations that went through the shim, estimated from those that it sampled */
    PROBE_COUNTERS
};

/* Page faults are counted by CPU, modulo this number. */
#define FAULT_COUNTERS 256

/* Each counter is split into stripes, one cache line each, so that CPUs rarely contend for one. */
#define COUNTER_STRIPES 8
#define COUNTER_STRIPE_WORDS 8

/*
 * One entry of the `processes` map, which user space maps into its own memory. A slot belongs to one process,
 * across all of its execs.
 */
struct process_slot {
    __u64 counters[COUNTER_STRIPES][COUNTER_STRIPE_WORDS];
    __u32 image; /* the number of the current image, or 0 in a free slot */
    __u32 state; /* an enum image_state */
    struct image_start start;

    /*
     * These five are flags. A flag is set when it equals `image`, so an exec, which changes `image`, clears
     * them all without a race. User space writes the first four, and BPF writes the last.
     */
    __u32 described_image;  /* `python` is filled in */
    __u32 probed_image;     /* the probes outside the allocators are attached */
    __u32 enabled_image;    /* the allocator probes are attached too */
    __u32 final_read_image; /* read all pools when the image ends: its last state may be the result */
    __u32 oom_killed_image; /* the OOM killer chose this process */
    struct python_description python;

    /* Incremented before and after the loader unmaps a library, so it is odd during an unload. */
    __u32 unloads;
    __u32 tracking_round; /* incremented by user space whenever it puts the allocator probes in */
    __u64 newest_pools[POOL_SIZE_CLASSES]; /* the address of the pool last opened for each size class */
} __attribute__((aligned(64)));

/* What BPF failed to record. Each kind has a counter in the global array `losses`. */
enum kernel_loss {
    KERNEL_LOST_EVENT,   /* the ring buffer was full */
    KERNEL_LOST_BLOCK,   /* a sampled block could not be stored */
    KERNEL_LOST_POOL,    /* a pool could not be stored, or its header could not be read */
    KERNEL_LOST_CALL,    /* a probed call could not be handled completely */
    KERNEL_LOST_PROCESS, /* a new process could not be given a slot */
    KERNEL_LOSS_KINDS,
};

/* The key of the maps of blocks, pools and code objects. */
struct map_key {
    __u64 address;
    __u32 image;
    __u32 is_provisional; /* 1 for a code object seen before the probe on code_dealloc was attached */
};

/* A sampled live block, as stored in the `blocks` and `gpu_blocks` maps. */
struct block_record {
    __u64 stack;                  /* the id of the allocating stack */
    __u64 allocated_ns;           /* distinguishes the block from others that had the same address */
    __u64 size : 54;              /* the requested size in bytes */
    __u64 halvings : 6;           /* see downsampling.h */
    __u64 is_object : 1;          /* it came from CPython's object allocator, and not from malloc */
    __u64 density : DENSITY_BITS; /* at which it was sampled; see sampler.h */
};

/* A sampled pymalloc pool, as stored in the `pools` map. */
struct pool_record {
    __u64 stack; /* the id of the stack that opened the pool */
    __u64 allocated_ns;
    __u16 block_bytes;
    __u16 downsampling; /* the level when the pool was opened; see pool_is_sampled() */
    __u32 used_blocks;  /* as of the last time that BPF read the pool's header */
};

/* A code object that has been sent to user space, as stored in the `codes` map. */
struct code_record {
    __u32 id;
    __s32 first_traceable; /* _co_firsttraceable: a frame at an earlier instruction is incomplete */
    __u32 epoch;           /* the value of id_epoch when the id was assigned */
};

/*
 * The types of ring buffer record. Each comment names the record's struct, and what the `value` in its header
 * holds.
 */
enum event_type {
    EVENT_BLOCK_ALLOCATED,  /* block_event; the block's address */
    EVENT_BLOCK_FREED,      /* block_event; the block's address */
    EVENT_BLOCK_RESIZED,    /* the same, freed by realloc; the new block follows at once if it is sampled */
    EVENT_POOL_READ,        /* pool_event; the pool's address */
    EVENT_ARENA_FREED,      /* header only; the address of a pymalloc arena */
    EVENT_STACK,            /* stack_event; the stack's id */
    EVENT_CODE,             /* code_event; the code object's id */
    EVENT_CODE_FREED,       /* header only; the code object's id */
    EVENT_PAGE_FAULT,       /* fault_event; the faulting address */
    EVENT_PAGES_FILLED,     /* fill_event; the start of the range */
    EVENT_HEAP_MAPPED,      /* range_event; the address of a block that glibc gave its own mapping */
    EVENT_PAGES_UNMAPPED,   /* range_event; the address passed to munmap */
    EVENT_PAGES_DISCARDED,  /* range_event; the address passed to madvise */
    EVENT_PAGES_REMAPPED,   /* remap_event; the mapping's new address */
    EVENT_GPU_ALLOCATED,    /* allocation_event; a gpu_block_key() */
    EVENT_GPU_FREED,        /* allocation_event; a gpu_block_key() */
    EVENT_GPU_FAILED,       /* allocation_event; a gpu_block_key() with address 0 */
    EVENT_NATIVE_STACK,     /* native_event; unused */
    EVENT_WORD_STORED,      /* store_event; the watched address */
    EVENT_RESOURCE_CREATED, /* creation_event; the kernel's address of the task or the open file */
    EVENT_TMPFS_FILLED,     /* tmpfs_event; the kernel's address of the process's main thread */
    /* The types from here on concern the job's processes, and not their memory. */
    EVENT_IMAGE_STARTED,     /* start_event; the index of the process's slot */
    EVENT_STATE_CHANGED,     /* header only; an enum image_state */
    EVENT_LIBRARIES_CHANGED, /* header only; unused */
};

/* The header of every ring buffer record. */
struct event_header {
    __u32 type; /* an enum event_type */
    __u32 image;
    __u64 value; /* depends on the type */
};

/* A block has been allocated or freed. */
struct block_event {
    struct event_header head;
    struct block_record block;
    __u64 freed_ns; /* 0 except in EVENT_BLOCK_FREED and EVENT_GPU_FREED */
};

/* A block event followed by torch's totals for the device. The totals are set only in GPU events. */
struct allocation_event {
    struct block_event block;
    __u64 allocated_bytes, reserved_bytes;
};

/* The most pages of a thread's stack that BPF copies for one sample. */
#define NATIVE_STACK_PAGES_MAX 16
/* An address further than this above the stack pointer is assumed not to be on the thread's stack. */
#define THREAD_STACK_BYTES_MAX (8U << 20)

/* Where the thread was when BPF saved its registers. The unwinder's first step depends on it. */
enum native_start {
    NATIVE_AT_RETURN, /* in the allocator's caller, just after the call */
    NATIVE_AT_ENTRY,  /* at the entry of the shim's empty function, which has no unwind table */
    NATIVE_WITHIN,    /* inside one of the allocator's functions */
};

/* The registers of a thread, and a description of the copy of its stack. */
struct native_stack {
    __u64 registers[DWARF_REGISTERS];
    __u64 start;                  /* the page-aligned address at which the copy starts */
    __u64 interpreter_frame;      /* an address in the C frame of the innermost eval loop, or 0 if unknown */
    __u32 pages, unloads;         /* the length of the copy; process_slot.unloads at that moment */
    __u32 how, has_python_frames; /* an enum native_start; a boolean */
};

/* With --native, this is sent instead of the allocation event that it contains. */
struct native_event {
    struct event_header head;
    struct allocation_event allocation;
    struct native_stack native;
    __u8 stack[];
};

/* A pool has been opened, or BPF has read its header again. */
struct pool_event {
    struct event_header head;
    struct pool_record pool;
};

/* A thread has taken a page fault. The event is sent before the kernel handles the fault. */
struct fault_event {
    struct event_header head;
    __u64 stack; /* the id of the faulting stack, or 0 if BPF did not walk it */
    __u64 time_ns;
    __u32 is_write;
    __u32 was_present; /* a protection fault on a mapped page, as in copy-on-write */
};

/* How the range in a fill_event relates to the pages that the system call adds. */
enum fill_scope {
    FILL_IN_RANGE,       /* they are in the range, which comes from the call's arguments */
    FILL_IN_NEW_MAPPING, /* they are in the mapping that mmap is creating; the range may be larger */
    FILL_ANYWHERE,       /* the range is a guess: the thread's newest mapping, or a first iovec */
};

/* A system call is adding resident pages to the process without page faults. */
struct fill_event {
    struct event_header head;
    __u64 bytes;
    __u64 stack;
    __u64 time_ns;
    __u64 scope; /* an enum fill_scope */
};

/* mremap has moved or resized a mapping. */
struct remap_event {
    struct event_header head;
    __u64 bytes;
    __u64 old_address, old_bytes;
    __u64 time_ns;
};

/* An event about the range of `bytes` that starts at the header's value. */
struct range_event {
    struct event_header head;
    __u64 bytes;
};

/* The most watchpoints that can be armed at once, over all processes. */
#define WATCHPOINTS_MAX 64
/* A watchpoint reports only this many hits. That is enough to name a line, and each costs the target a trap.
 */
#define WATCHPOINT_HITS_MAX 512

/* A watchpoint on a container's length or a variable's slot, as stored in the `watchpoints` map. */
struct watchpoint_record {
    /* The watched word keeps its meaning while the word at `guard_address` equals `guard_value`. */
    __u64 guard_address, guard_value;
    __u64 hits;
};

/* A thread has stored to a watched word. */
struct store_event {
    struct event_header head;
    __u64 stack;
    __u64 word;     /* after the store */
    __u32 is_stale; /* the guard has changed, so the word's owner has been freed or resized */
    __u32 is_last;  /* the watchpoint will report no more hits */
};

/* A thread has started a thread or a process, or is opening a descriptor. */
struct creation_event {
    struct event_header head;
    __u64 stack;
    __u64 creator; /* the kernel's address of the main thread of its process */
    __u64 time_ns;
    __u32 is_process, has_python_frames;
};

/* A path with more components, or longer ones, is cut. */
#define TMPFS_NAMES_MAX 12
#define TMPFS_NAME_BYTES 64

/* A thread is adding pages to a tmpfs file. Memfds and System V segments are such files too. */
struct tmpfs_event {
    struct event_header head;
    __u64 stack;
    struct tmpfs_record file; /* before the pages are added */
    __u32 device;
    __u32 names;          /* how many of `name` are in use */
    __u32 names_in_mount; /* how many of those lie below the mount point; 0 if the file has no path */
    __u32 is_cut;         /* the outermost names are missing */
    char name[TMPFS_NAMES_MAX][TMPFS_NAME_BYTES]; /* the file's own first */
};

/* A process has forked or called exec. The header names the new image. */
struct start_event {
    struct event_header head;
    struct image_start start;
};

/* The code id of a frame that BPF could not read or could not send. */
#define CODE_UNREADABLE 0

/* One Python frame: a code object and the instruction that is running in it. */
struct code_position {
    __u32 code;        /* an id from an earlier EVENT_CODE, or CODE_UNREADABLE */
    __s32 instruction; /* in 2-byte code units; negative before the first instruction */
};

/*
 * Defines a stack id. It is sent before the first event that uses the id. Only the first `depth` frames are
 * sent, so the record is usually shorter than this struct.
 *
 * The thread ids and `root_self` are set only when stacks are split by thread. The thread's name is set then
 * too, and for a thread that has no Python frames.
 */
struct stack_event {
    struct event_header head;
    __u32 depth;
    __u32 is_cut;    /* the outermost frames are missing */
    __u32 tid;       /* in the profiler's PID namespace */
    __u32 inner_tid; /* in the target's PID namespace */
    __u64 root_self; /* the outermost frame's first local, which is the threading.Thread if there is one */
    char thread_name[THREAD_NAME_BYTES];
    struct code_position frames[STACK_FRAMES_MAX]; /* innermost first */
};

/* The largest name, file name and line table that BPF copies, including the object's header. */
#define CODE_NAME_COPY_BYTES 512
#define CODE_FILE_COPY_BYTES 1024
#define CODE_LINES_COPY_BYTES (256U << 10)

/*
 * A str or bytes object that a code object refers to. BPF copies the whole object, including its header, or
 * sets `copied_bytes` to 0.
 */
struct code_part {
    __u64 address;
    __u64 copied_bytes;
};

/* The fixed part of a code_event. The parts' addresses are 0 if BPF could not read the code object. */
struct code_summary {
    struct event_header head;
    __u64 address;
    __s64 first_line;
    struct code_part name, file, lines;
};

/*
 * Defines a code id. BPF sends it when it first sees the code object, while the code is still running,
 * because the object may be freed before user space could read it.
 */
struct code_event {
    struct code_summary code;
    __u8 name_copy[CODE_NAME_COPY_BYTES];
    __u8 file_copy[CODE_FILE_COPY_BYTES];
    __u8 lines_copy[];
};

/* Returns whether the event has all three parts, so that nothing must be read from the target. */
static inline bool code_is_copied(const struct code_summary *code)
{
    return code->name.copied_bytes && code->file.copied_bytes && code->lines.copied_bytes;
}
