/*
 * Keeps track of which processes belong to the job, across fork, exec and exit. This is done in the kernel so
 * that no child is missed, however briefly it lives.
 */
#pragma once

#include "lifecycle.h"

/*
 * The indexes of the unused process slots. User space fills the queue at the start. When it has handled the
 * exit of a process, it zeroes the slot and puts the index back.
 */
struct {
    __uint(type, BPF_MAP_TYPE_QUEUE);
    __uint(max_entries, PROCESS_SLOTS);
    __type(value, __u32);
} free_slots SEC(".maps");

static __always_inline __u32 new_image_number(__u32 slot)
{
    return image_number(__sync_fetch_and_add(&image_count, 1) + 1, slot);
}

static __always_inline void send_image_started(const struct process_slot *process, __u32 slot)
{
    struct start_event event = {{EVENT_IMAGE_STARTED, process->image, slot}, process->start};
    send(&event, sizeof(event), true);
}

/*
 * Gives a slot to a new child of one of the job's processes, and ignores new threads. It runs in the parent,
 * before the child first runs.
 */
static __always_inline void on_forked(struct task_struct *parent_task, struct task_struct *task)
{
    const struct process_slot *parent = follow_children ? current_process() : NULL;
    if (!parent || BPF_CORE_READ(task, pid) != BPF_CORE_READ(task, tgid))
        return;
    __u32 pid = id_seen_by_profiler((__u64)task), slot;
    struct process_slot *child = bpf_map_pop_elem(&free_slots, &slot) == 0 ? process_in_slot(slot) : NULL;
    if (!child) {
        count_loss(KERNEL_LOST_PROCESS);
        return;
    }
    if (bpf_map_update_elem(&slots_by_pid, &pid, &slot, BPF_NOEXIST) != 0) {
        /* The process is not lost if user space has just found it in /proc and given it a slot. */
        if (!bpf_map_lookup_elem(&slots_by_pid, &pid))
            count_loss(KERNEL_LOST_PROCESS);
        bpf_map_push_elem(&free_slots, &slot, BPF_ANY);
        return;
    }
    __sync_fetch_and_add(&slots_epoch, 1);
    bool shares_memory = BPF_CORE_READ(task, mm) == BPF_CORE_READ(parent_task, mm);
    __u32 image = new_image_number(slot);
    child->start = (struct image_start){bpf_ktime_get_ns(), pid,
                                        shares_memory ? STARTED_BY_VFORK : STARTED_BY_FORK, parent->image};
    child->state = shares_memory ? IMAGE_VFORK_CHILD : IMAGE_RUNNING;
    child->python = parent->python;
    child->described_image = parent->described_image == parent->image ? image : 0;
    child->image = image;
    send_image_started(child, slot);
}

/* Handles an exec: starts a new image in the same slot. */
static __always_inline void on_image_replaced(void)
{
    __u32 pid = current_pid();
    const __u32 *slot = bpf_map_lookup_elem(&slots_by_pid, &pid);
    struct process_slot *process = slot ? process_in_slot(*slot) : NULL;
    if (!process)
        return;
    process->start = (struct image_start){bpf_ktime_get_ns(), pid, STARTED_BY_EXEC, process->image};
    process->image = new_image_number(*slot);
    process->state = IMAGE_RUNNING;
    send_image_started(process, *slot);
}

/* Handles the exit of a thread, and marks its process as gone if it was the last. */
static __always_inline void on_thread_gone(struct task_struct *task)
{
    struct process_slot *process = current_process();
    if (!process || BPF_CORE_READ(task, signal, live.counter) != 0)
        return;
    check_for_oom_kill(process);
    /* Two threads can both see that no live thread remains, but only one of them can delete the entry. */
    __u32 pid = process->start.pid;
    if (bpf_map_delete_elem(&slots_by_pid, &pid) != 0)
        return;
    __sync_fetch_and_add(&slots_epoch, 1);
    set_and_send_state(process, IMAGE_GONE);
}
