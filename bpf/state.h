/* The maps and settings that all programs share, and the way out to the daemon. */
#pragma once

#include "vmlinux.h"

#include <bpf/bpf_core_read.h>
#include <bpf/bpf_helpers.h>

#include "events.h"
#include "sampler.h"

/*
 * A global function is verified once, not once per call, which is what lets plain bounded loops walk deep
 * stacks on kernels without bpf_loop. Its pointer arguments must be checked for NULL, and on 5.15 they cannot
 * serve as map keys or values. Most kernels allow 512 bytes of stack to a whole chain of calls.
 */
#define VERIFIED_ONCE __attribute__((noinline))

/* Fixed before loading. */
const volatile __u32 sample_interval = 1;
const volatile __u32 profiler_pid_namespace;
const volatile bool split_threads;
const volatile bool follow_children;
const volatile bool injects;
const volatile bool unwinds;
const volatile bool watches_gpus;

/* Written by the daemon. */
volatile bool recording;
volatile __u32 block_downsampling, pool_downsampling, gpu_downsampling;
volatile __u32 page_level;
volatile __u32 id_epoch;

/* Written here. */
__u64 losses[KERNEL_LOSS_KINDS];
__u32 code_count;
__u32 image_count; /* by the daemon too */
volatile bool profiler_woken;

/* An allocator call between its entry and its return. */
struct call {
    __u64 stack_pointer; /* 0 when there is none */
    __u64 size;
    __u64 result_address;
    __u64 old_address; /* a recorded block that realloc may release */
    struct block_record old_block;
    bool is_sampled;
    bool can_throw;
};

struct fault_history {
    __u64 last_page;
    __u32 millisecond, reports_in_it;
};

struct fill_history {
    __u64 area_address, area_bytes; /* what the kernel last chose for a mapping of this thread's */
    __u64 reported_call;            /* a hash of the call's arguments and of the time */
};

/* Uprobe programs can be preempted, so scratch space belongs to the thread and not to the CPU. */
struct thread {
    struct sampler sampler;
    struct call call;
    struct fault_history faults;
    struct fill_history fills;
    __u64 key_slot;     /* where the target keeps the address of this thread's PyThreadState */
    __u64 listed_state; /* where a search for that stands, or has found it */
    __u64 next_interpreter;
    __u64 next_frame;
    __u64 interpreter_frame; /* see struct native_stack */
    struct allocation_event allocation;
    struct native_stack native;
    __u8 object[256 + sizeof(__u64)];
    struct code_summary code;
    struct stack_event stack;
};

struct {
    __uint(type, BPF_MAP_TYPE_TASK_STORAGE);
    __uint(map_flags, BPF_F_NO_PREALLOC);
    __type(key, int);
    __type(value, struct thread);
} threads SEC(".maps");

struct {
    __uint(type, BPF_MAP_TYPE_ARRAY);
    __uint(map_flags, BPF_F_MMAPABLE);
    __uint(max_entries, PROCESS_SLOTS);
    __type(key, __u32);
    __type(value, struct watched_process);
} processes SEC(".maps");

struct {
    __uint(type, BPF_MAP_TYPE_HASH);
    __uint(max_entries, PROCESS_SLOTS);
    __type(key, __u32);
    __type(value, __u32);
} slots_by_pid SEC(".maps");

struct {
    __uint(type, BPF_MAP_TYPE_RINGBUF);
    __uint(max_entries, RING_BYTES);
} events SEC(".maps");

static __always_inline void count_loss(enum kernel_loss loss)
{
    __sync_fetch_and_add(&losses[loss], 1);
}

static __always_inline bool read_user(void *out, __u32 bytes, __u64 address)
{
    return bpf_probe_read_user(out, bytes, (const void *)address) == 0;
}

/* 0 if unreadable. */
static __always_inline __u64 read_word(__u64 address)
{
    __u64 word;
    read_user(&word, sizeof(word), address);
    return word;
}

/* A wake-up costs the target an interrupt, so the daemon mostly comes by on a timer. */
static __always_inline __u64 wakeup_flag(bool urgent)
{
    if (!urgent && (profiler_woken || bpf_ringbuf_query(&events, BPF_RB_AVAIL_DATA) < RING_BYTES / 16))
        return BPF_RB_NO_WAKEUP;
    profiler_woken = true;
    return BPF_RB_FORCE_WAKEUP;
}

/* For stacks and code, which nothing else could make up for. They may use all of the ring. */
static __always_inline bool send_definition(void *event, __u64 bytes, bool urgent)
{
    if (bpf_ringbuf_output(&events, event, bytes, wakeup_flag(urgent)) == 0)
        return true;
    count_loss(KERNEL_LOST_EVENT);
    return false;
}

VERIFIED_ONCE int ring_has_room(void)
{
    return bpf_ringbuf_query(&events, BPF_RB_AVAIL_DATA) <
           bpf_ringbuf_query(&events, BPF_RB_RING_SIZE) - RING_BYTES_FOR_DEFINITIONS;
}

static __always_inline bool send(void *event, __u64 bytes, bool urgent)
{
    if (ring_has_room())
        return send_definition(event, bytes, urgent);
    count_loss(KERNEL_LOST_EVENT);
    return false;
}

static __always_inline struct thread *thread_storage(void)
{
    return bpf_task_storage_get(&threads, bpf_get_current_task_btf(), NULL, BPF_LOCAL_STORAGE_GET_F_CREATE);
}

static __always_inline struct thread *current_thread(void)
{
    struct thread *thread = thread_storage();
    if (!thread)
        count_loss(KERNEL_LOST_CALL);
    return thread;
}

static __always_inline struct watched_process *process_in_slot(__u32 slot)
{
    return bpf_map_lookup_elem(&processes, &slot);
}

/* Probes outlive an exec, so the cookie's image may be gone while its slot is still in use. */
static __always_inline struct watched_process *running_process(__u64 cookie)
{
    struct watched_process *process = process_in_slot(cookie_slot(cookie));
    if (!process || process->image != cookie_image(cookie) || process->state != IMAGE_RUNNING)
        return NULL;
    return process;
}

/* No allocator call counts while only some of its probes are in. */
static __always_inline bool is_probed(const struct watched_process *process)
{
    return process && process->enabled_image == process->image;
}

static __always_inline void pay(struct watched_process *process, enum probe_counter counter, __u64 amount)
{
    __sync_fetch_and_add(&process->counters[bpf_get_smp_processor_id() % COUNTER_STRIPES][counter], amount);
}

static __always_inline void send_range(enum event_type type, __u32 image, __u64 address, __u64 bytes)
{
    struct range_event event = {{type, image, address}, bytes};
    send(&event, sizeof(event), false);
}
