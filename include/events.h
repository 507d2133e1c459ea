/* What the BPF programs and the daemon share: probe cookies, map entries and ring buffer records. */
#pragma once

#include "frame_layout.h"
#include "pymalloc.h"

#define RING_BYTES (16U << 20)
#define STACK_FRAMES_MAX 384
#define THREAD_NAME_BYTES 16
#define POOLS_FOLLOWED_MAX 32768

/* What a probed function does, and so how its arguments are read. */
enum probe_role {
    PROBE_MALLOC,         /* (size) */
    PROBE_CALLOC,         /* (count, size) */
    PROBE_REALLOC,        /* (block, size) */
    PROBE_MEMALIGN,       /* (alignment, size) */
    PROBE_POSIX_MEMALIGN, /* (&block, alignment, size) */
    PROBE_VALLOC,         /* (size); unlike malloc, it may call another probed function */
    PROBE_FREE,           /* (block) */
    PROBE_OPEN_POOL,      /* returns the first block of a pool */
    PROBE_MUNMAP,         /* (address, length) */
    PROBE_FREE_CODE,      /* (code object) */
    PROBE_MAYBE_SHUTDOWN, /* called early in the interpreter's shutdown, and perhaps at other times */
    PROBE_EXIT,
};

/*
 * An image is one process between two execs. Its number is never used twice.
 * A cookie packs it with the PID (22 bits, as the daemon sees it) and the role.
 */
static inline __u64 probe_cookie(__u32 image, __u32 pid, enum probe_role role)
{
    return (__u64)image << 32 | (__u64)pid << 8 | role;
}

static inline __u32 cookie_image(__u64 cookie)
{
    return cookie >> 32;
}

static inline __u32 cookie_pid(__u64 cookie)
{
    return (__u32)cookie >> 8;
}

static inline enum probe_role cookie_role(__u64 cookie)
{
    return cookie & 0xff;
}

/* Once an image is not running, nothing about it changes in the maps: they hold its last state. */
enum image_state {
    IMAGE_RUNNING,
    IMAGE_ENDING, /* its pools are being read for the last time */
    IMAGE_SHUT_DOWN,
    IMAGE_EXITING,
    IMAGE_REPLACED,
};

struct watched_process {
    __u32 image;
    __u32 state;
    __u32 execs;
    __u32 pthread_key_blocks; /* offset of the key blocks' list from the thread pointer */
    __u64 runtime;            /* address of _PyRuntime */
    __u64 newest_pools[POOL_SIZE_CLASSES];
    struct frame_layout layout;
};

enum kernel_loss {
    KERNEL_LOST_EVENT,
    KERNEL_LOST_BLOCK,
    KERNEL_LOST_POOL,
    KERNEL_LOST_CALL,
    KERNEL_LOSS_KINDS,
};

/* The key of blocks, pools and code objects. */
struct place {
    __u64 address;
    __u32 image;
    __u32 zero;
};

struct block_record {
    __u64 stack;
    __u64 born_ns; /* tells a block from others that had its address */
    __u64 size;
};

struct pool_record {
    __u64 stack;
    __u64 born_ns;
    __u32 block_bytes;
    __u32 used_blocks; /* when BPF last read the header */
};

struct code_record {
    __u32 id;
    __s32 first_traceable; /* the instruction at which a frame has been set up */
};

enum event_type {
    EVENT_BLOCK_ALLOCATED,
    EVENT_BLOCK_FREED,
    EVENT_POOL_READ,
    EVENT_ARENA_FREED,
    EVENT_STACK,
    EVENT_CODE,
    EVENT_CODE_FREED,
    EVENT_STATE_CHANGED,
};

/* Starts every record. Alone, it is the whole of EVENT_ARENA_FREED and EVENT_STATE_CHANGED. */
struct event {
    __u32 type;
    __u32 image;
    __u64 subject; /* the address of a block, pool or arena; the id of a stack or code object */
};

struct block_event {
    struct event head;
    struct block_record block;
};

struct pool_event {
    struct event head;
    struct pool_record pool;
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
