/*
 * Tracks GPU memory. torch's caching allocator reports each block that it allocates or frees to a function in
 * libc10, together with the device's new totals, and one probe there sees them all.
 */
#pragma once

#include "lifecycle.h"
#include "native.h"

/* Values of c10::DeviceType. A build of torch has a caching allocator for one of them. */
enum {
    DEVICE_TYPE_CUDA = 1,
    DEVICE_TYPE_HIP = 6,
    DEVICE_TYPE_XPU = 12
};

static __always_inline bool is_gpu(__u8 type)
{
    return type == DEVICE_TYPE_CUDA || type == DEVICE_TYPE_HIP || type == DEVICE_TYPE_XPU;
}

/* The live GPU blocks, by gpu_block_key(). User space sets the map's size before it loads the programs. */
struct {
    __uint(type, BPF_MAP_TYPE_HASH);
    __type(key, struct map_key);
    __type(value, struct block_record);
} gpu_blocks SEC(".maps");

/*
 * Sends the event for a freed block. Its `allocated_ns` stays 0 if the block is not in the map, because it
 * was allocated before the attach or dropped by downsampling.
 */
static __always_inline void on_gpu_free(struct allocation_event *event, const struct map_key *key)
{
    const struct block_record *found = bpf_map_lookup_elem(&gpu_blocks, key);
    if (found) {
        event->block.block.allocated_ns = found->allocated_ns;
        bpf_map_delete_elem(&gpu_blocks, key);
    }
    event->block.head.type = EVENT_GPU_FREED;
    event->block.freed_ns = bpf_ktime_get_ns();
    send(event, sizeof(*event), false);
}

/* Applies the current downsampling level to a GPU block. Returns its halvings, or -1 if it is dropped. */
VERIFIED_ONCE int gpu_halvings_for(__u64 key, __u64 bytes, __u64 allocated_ns)
{
    __u32 level = gpu_downsampling;
    __u32 halvings = level ? downsampling_halvings(bytes, GPU_BLOCK_BYTES_MIN, level) : 0;
    return survives_downsampling(key, allocated_ns, 0, halvings) ? (int)halvings : -1;
}

/* Completes and sends thread->allocation for a new block, or for a request that ran out of memory. */
static __always_inline void on_gpu_request(struct process_slot *process, struct thread_data *thread,
                                           const struct map_key *key, bool has_failed)
{
    struct allocation_event *event = &thread->allocation;
    event->block.head.type = has_failed ? EVENT_GPU_FAILED : EVENT_GPU_ALLOCATED;
    __u64 allocated_ns = bpf_ktime_get_ns();
    int halvings = has_failed ? 0 : gpu_halvings_for(key->address, event->block.block.size, allocated_ns);
    /* A dropped block is sent with `allocated_ns` 0, so that its event updates only the device's totals. */
    if (halvings < 0) {
        send(event, sizeof(*event), false);
        return;
    }
    event->block.block.stack = current_stack(process, thread);
    event->block.block.allocated_ns = allocated_ns;
    event->block.block.halvings = halvings;
    if (!has_failed && bpf_map_update_elem(&gpu_blocks, key, &event->block.block, BPF_ANY) != 0)
        count_loss(KERNEL_LOST_BLOCK);
    else if (has_failed || !unwinds || !send_with_native_stack(process, thread, NATIVE_WITHIN))
        send(event, sizeof(*event), has_failed);
}

/*
 * Handles c10::reportMemoryUsageToProfiler(block, signed size, allocated, reserved, device), and
 * c10::reportOutOfMemoryToProfiler, which has the same arguments without the block. The device has its type
 * in the low byte and its index in the next.
 */
static __always_inline void on_gpu_report(__u64 cookie, struct pt_regs *regs)
{
    bool has_failed = cookie_role(cookie) == PROBE_GPU_FAILURE;
    __u64 device = argument(regs, 4 - has_failed);
    __s64 bytes = (__s64)argument(regs, 1 - has_failed);
    struct process_slot *process = is_gpu(device) && bytes ? process_before_shutdown(cookie) : NULL;
    struct thread_data *thread = process ? current_thread() : NULL;
    if (!thread)
        return;
    __u8 index = device >> 8;
    if (index >= GPUS_MAX) {
        count_loss(KERNEL_LOST_BLOCK);
        return;
    }
    struct map_key key = {gpu_block_key(has_failed ? 0 : argument(regs, 0), index), process->image, 0};
    struct allocation_event *event = &thread->allocation;
    event->block.head = (struct event_header){0, key.image, key.address};
    event->block.block = (struct block_record){.size = bytes < 0 ? -bytes : bytes};
    event->allocated_bytes = argument(regs, 2 - has_failed);
    event->reserved_bytes = argument(regs, 3 - has_failed);
    if (bytes < 0)
        on_gpu_free(event, &key);
    else
        on_gpu_request(process, thread, &key, has_failed);
}
