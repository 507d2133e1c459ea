/* Which processes belong to the job: decided here, so no child can slip away before the daemon looks. */
#pragma once

#include "lifecycle.h"

/* The daemon fills it, and puts each slot back, zeroed, when it has dealt with the process's end. */
struct {
    __uint(type, BPF_MAP_TYPE_QUEUE);
    __uint(max_entries, PROCESS_SLOTS);
    __type(value, __u32);
} free_slots SEC(".maps");

static __always_inline __u32 new_image_number(__u32 slot)
{
    return image_number(__sync_fetch_and_add(&image_count, 1) + 1, slot);
}

static __always_inline void announce_start(const struct watched_process *process, __u32 slot)
{
    struct start_event event = {{EVENT_IMAGE_STARTED, process->image, slot}, process->start};
    send(&event, sizeof(event), true);
}

/* Runs in the parent, before the child is first woken. */
static __always_inline void on_forked(struct task_struct *parent_task, struct task_struct *task)
{
    const struct watched_process *parent = follow_children ? current_process() : NULL;
    if (!parent || BPF_CORE_READ(task, pid) != BPF_CORE_READ(task, tgid))
        return;
    __u32 pid = id_seen_by_profiler((__u64)task), slot;
    struct watched_process *child = bpf_map_pop_elem(&free_slots, &slot) == 0 ? process_in_slot(slot) : NULL;
    if (!child) {
        count_loss(KERNEL_LOST_PROCESS);
        return;
    }
    if (bpf_map_update_elem(&slots_by_pid, &pid, &slot, BPF_NOEXIST) != 0) {
        /* Unless the daemon has just found it in /proc. */
        if (!bpf_map_lookup_elem(&slots_by_pid, &pid))
            count_loss(KERNEL_LOST_PROCESS);
        bpf_map_push_elem(&free_slots, &slot, BPF_ANY);
        return;
    }
    bool borrows = BPF_CORE_READ(task, mm) == BPF_CORE_READ(parent_task, mm);
    __u32 image = new_image_number(slot);
    child->start = (struct image_start){bpf_ktime_get_ns(), pid, borrows ? STARTED_BY_VFORK : STARTED_BY_FORK,
                                        parent->image};
    child->state = borrows ? IMAGE_BORROWING : IMAGE_RUNNING;
    child->python = parent->python;
    child->described_image = parent->described_image == parent->image ? image : 0;
    child->image = image;
    announce_start(child, slot);
}

static __always_inline void on_replaced(void)
{
    __u32 pid = current_pid();
    const __u32 *slot = bpf_map_lookup_elem(&slots_by_pid, &pid);
    struct watched_process *process = slot ? process_in_slot(*slot) : NULL;
    if (!process)
        return;
    process->start = (struct image_start){bpf_ktime_get_ns(), pid, STARTED_BY_EXEC, process->image};
    process->image = new_image_number(*slot);
    process->state = IMAGE_RUNNING;
    announce_start(process, *slot);
}

static __always_inline void on_thread_gone(struct task_struct *task)
{
    struct watched_process *process = current_process();
    if (!process || BPF_CORE_READ(task, signal, live.counter) != 0)
        return;
    check_for_oom_kill(process);
    /* Two threads can both find that they are the last, but only one can delete. */
    __u32 pid = process->start.pid;
    if (bpf_map_delete_elem(&slots_by_pid, &pid) == 0)
        announce_state(process, IMAGE_GONE);
}
