/*
 * The maps, settings and per-thread data that all of the BPF programs share, and the functions that send
 * events to user space.
 *
 * Every program runs in the thread that hit the probe or tracepoint, so many run at once. Uprobe programs can
 * also be preempted.
 */
#pragma once

#include "vmlinux.h"

#include <bpf/bpf_core_read.h>
#include <bpf/bpf_helpers.h>

#include "events.h"
#include "sampler.h"

/*
 * Marks a global BPF function. The verifier checks a global function once, and not once for each call, which
 * lets plain bounded loops walk deep stacks on kernels without bpf_loop.
 *
 * Such a function must check its pointer arguments for NULL, and on Linux 5.15 it cannot pass them to a map
 * helper as a key or value. Most kernels allow 512 bytes of stack for a whole chain of calls.
 */
#define VERIFIED_ONCE __attribute__((noinline))

/* User space sets these before it loads the programs, so the verifier removes the code that they disable. */
const volatile __u32 sample_interval = 1;
const volatile __u32 kernel_page_size = PAGE_BYTES;
const volatile __u32 profiler_pid_namespace; /* the inode number of the profiler's PID namespace */
const volatile bool split_threads;           /* each thread gets stacks of its own */
const volatile bool follow_children;         /* forked processes join the job */
const volatile bool injects;                 /* --inject: the shim samples the allocations */
const volatile bool unwinds;                 /* --native: samples carry a copy of the native stack */
const volatile bool watches_gpus;            /* torch's GPU allocator is probed */

/* User space changes these while the programs run. */
volatile bool recording;
volatile __u32 block_downsampling, pool_downsampling, gpu_downsampling; /* levels; see downsampling.h */
volatile __u32 block_density;                                           /* see sampler.h */
volatile __u32 page_level;                                              /* see page_sampler.h */
volatile __u32 id_epoch; /* when it changes, all stacks and code objects are sent again with new ids */

/* The programs write these. */
__u64 losses[KERNEL_LOSS_KINDS];
__u32 code_count;             /* code ids assigned so far */
__u32 image_count;            /* image numbers assigned so far; user space increments it too */
volatile __u32 slots_epoch;   /* incremented after each change of slots_by_pid, by user space too */
volatile bool profiler_woken; /* a wakeup has been sent; user space clears it to ask for the next */

/* What a thread remembers about an allocator call between its entry and its return. */
struct allocator_call {
    __u64 stack_pointer;           /* at the entry, or 0 if no call is pending */
    __u64 size;                    /* the requested bytes */
    __u64 result_address;          /* where posix_memalign stores the block's address */
    __u64 old_address;             /* the sampled block that was passed to realloc, or 0 */
    struct block_record old_block; /* its record, which is out of the map during the call */
    __u32 tracking_round;          /* of the process at the entry */
    bool is_sampled;
    bool can_throw; /* the call is to operator new */
};

/* A thread's recent page faults; see may_map_many(). */
struct fault_history {
    __u64 last_page;
    __u64 written_address;      /* of the fault that is being handled, if it is a write of interest; else 0 */
    __u32 millisecond, reports; /* the current millisecond, and the faults counted toward its limit */
};

/* A thread's recent system calls that added pages; see fills.h. */
struct fill_history {
    __u64 area_address, area_bytes; /* the range that the kernel last chose for a mapping of this thread */
    __u64 reported_call;            /* a hash of the range and time of the last report */
};

/*
 * The state and scratch space of one thread of the target. It is not per-CPU, because a uprobe program can be
 * preempted by another on the same CPU, and it is too large for the BPF stack.
 */
struct thread_data {
    struct sampler sampler;
    __u32 density; /* at which the sampler decided about the latest call, here or in the shim */
    struct allocator_call call;
    struct fault_history faults;
    struct fill_history fills;
    __u64 key_slot;          /* the address at which glibc stores this thread's PyThreadState pointer */
    __u64 listed_state;      /* the PyThreadState that a search of the thread lists is at, or has found */
    __u64 next_interpreter;  /* the interpreter whose list that search tries next */
    __u64 next_frame;        /* the Python frame that the stack walk reads next */
    __u64 interpreter_frame; /* see struct native_stack */
    struct allocation_event allocation; /* the event being built */
    struct native_stack native;
    __u8 object[256 + sizeof(__u64)]; /* what load_object() last read */
    struct code_summary code;
    struct stack_event stack;
};

/* Each thread's data. The kernel frees an entry together with its thread. */
struct {
    __uint(type, BPF_MAP_TYPE_TASK_STORAGE);
    __uint(map_flags, BPF_F_NO_PREALLOC);
    __type(key, int);
    __type(value, struct thread_data);
} threads SEC(".maps");

/* A slot for each process of the job. User space maps this array into its own memory. */
struct {
    __uint(type, BPF_MAP_TYPE_ARRAY);
    __uint(map_flags, BPF_F_MMAPABLE);
    __uint(max_entries, PROCESS_SLOTS);
    __type(key, __u32);
    __type(value, struct process_slot);
} processes SEC(".maps");

/* The index of each live process's slot, by its PID in the profiler's namespace. */
struct {
    __uint(type, BPF_MAP_TYPE_HASH);
    __uint(max_entries, PROCESS_SLOTS);
    __type(key, __u32);
    __type(value, __u32);
} slots_by_pid SEC(".maps");

/* The ring buffer that carries all events to user space, in order. */
struct {
    __uint(type, BPF_MAP_TYPE_RINGBUF);
    __uint(max_entries, RING_BYTES);
} events SEC(".maps");

static __always_inline void count_loss(enum kernel_loss loss)
{
    __sync_fetch_and_add(&losses[loss], 1);
}

/* Copies memory from the target. If a page is not resident, it returns false and fills `out` with zeros. */
static __always_inline bool read_user(void *out, __u32 bytes, __u64 address)
{
    return bpf_probe_read_user(out, bytes, (const void *)address) == 0;
}

/* Returns a word of the target's memory, or 0 if it cannot be read. */
static __always_inline __u64 read_word(__u64 address)
{
    __u64 word;
    read_user(&word, sizeof(word), address);
    return word;
}

/*
 * Returns the ring buffer flag that says whether to wake the event thread. A wakeup costs the target an
 * interrupt, so the event thread mostly polls on a timer. It is woken for an urgent event, and once when the
 * unread events reach a quarter of SMALL_RING_BYTES.
 */
static __always_inline __u64 wakeup_flag(bool urgent)
{
    if (!urgent && (profiler_woken || bpf_ringbuf_query(&events, BPF_RB_AVAIL_DATA) < SMALL_RING_BYTES / 4))
        return BPF_RB_NO_WAKEUP;
    profiler_woken = true;
    return BPF_RB_FORCE_WAKEUP;
}

/*
 * Sends an event that may use the whole ring buffer. It is for stack definitions, which a resync cannot
 * recover. If the buffer is full, it counts a loss and returns false.
 */
static __always_inline bool send_definition(void *event, __u64 bytes, bool urgent)
{
    if (bpf_ringbuf_output(&events, event, bytes, wakeup_flag(urgent)) == 0)
        return true;
    count_loss(KERNEL_LOST_EVENT);
    return false;
}

/* Returns whether an ordinary event may be sent without using the space reserved for definitions. */
VERIFIED_ONCE int ring_has_room(void)
{
    __u64 bytes = bpf_ringbuf_query(&events, BPF_RB_RING_SIZE);
    __u64 reserved = bytes > SMALL_RING_BYTES ? RING_BYTES_FOR_DEFINITIONS : RING_BYTES_FOR_DEFINITIONS / 2;
    return bpf_ringbuf_query(&events, BPF_RB_AVAIL_DATA) < bytes - reserved;
}

/* Sends an ordinary event. If there is no room, it counts a loss and returns false. */
static __always_inline bool send(void *event, __u64 bytes, bool urgent)
{
    if (ring_has_room())
        return send_definition(event, bytes, urgent);
    count_loss(KERNEL_LOST_EVENT);
    return false;
}

/* Returns the calling thread's data, zeroed on first use, or NULL if the kernel cannot provide it. */
static __always_inline struct thread_data *thread_storage(void)
{
    return bpf_task_storage_get(&threads, bpf_get_current_task_btf(), NULL, BPF_LOCAL_STORAGE_GET_F_CREATE);
}

/* Like thread_storage(), but counts a failure as a lost call. */
static __always_inline struct thread_data *current_thread(void)
{
    struct thread_data *thread = thread_storage();
    if (!thread)
        count_loss(KERNEL_LOST_CALL);
    return thread;
}

/* Returns the slot with this index, or NULL if the index is out of range. */
static __always_inline struct process_slot *process_in_slot(__u32 slot)
{
    return bpf_map_lookup_elem(&processes, &slot);
}

/*
 * Returns the process that a probe was attached for, or NULL if that image is not running. Probes stay
 * attached across an exec, so the cookie's image may have ended while its slot is still in use.
 */
static __always_inline struct process_slot *running_process(__u64 cookie)
{
    struct process_slot *process = process_in_slot(cookie_slot(cookie));
    if (!process || process->image != cookie_image(cookie) || process->state != IMAGE_RUNNING)
        return NULL;
    return process;
}

/*
 * Returns whether all of the process's allocator probes are attached, and false for NULL. Allocator calls are
 * ignored while only some are, because an allocation could be seen without its free.
 */
static __always_inline bool is_tracking_allocations(const struct process_slot *process)
{
    return process && process->enabled_image == process->image;
}

/* Adds to one of the counters from which user space estimates the probes' overhead. */
static __always_inline void add_to_counter(struct process_slot *process, enum probe_counter counter,
                                           __u64 amount)
{
    __sync_fetch_and_add(&process->counters[bpf_get_smp_processor_id() % COUNTER_STRIPES][counter], amount);
}

/* Sends a struct range_event. */
static __always_inline void send_range(enum event_type type, __u32 image, __u64 address, __u64 bytes)
{
    struct range_event event = {{type, image, address}, bytes};
    send(&event, sizeof(event), false);
}
