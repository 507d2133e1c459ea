/*
 * Detects the end of an image: interpreter shutdown, _exit or a fatal signal. BPF stops updating the image's
 * records at that moment, while it still runs in the target's thread. By the time that user space could
 * react, the target would have freed its memory.
 */
#pragma once

#include "pools.h"

/* Changes the image's state, and wakes user space with an event. */
static __always_inline void set_and_send_state(struct process_slot *process, enum image_state state)
{
    process->state = state;
    struct event_header event = {EVENT_STATE_CHANGED, process->image, state};
    send(&event, sizeof(event), true);
}

/*
 * Moves a running image to its final state, after a last read of its pools if user space asked for one. If
 * several threads get here, only the first has any effect.
 */
static __always_inline void end_image(struct process_slot *process, enum image_state state)
{
    if (__sync_val_compare_and_swap(&process->state, IMAGE_RUNNING, IMAGE_ENDING) != IMAGE_RUNNING)
        return;
    if (process->final_read_image == process->image && is_tracking_allocations(process))
        read_all_pools(process);
    set_and_send_state(process, state);
}

/*
 * Like running_process(), but if the interpreter has begun to free everything, it ends the image and returns
 * NULL.
 *
 * The test is the runtime's `finalizing` flag, and not a call of Py_FinalizeEx. That function first waits for
 * the other threads, which may keep working for hours.
 */
static __always_inline struct process_slot *process_before_shutdown(__u64 cookie)
{
    struct process_slot *process = running_process(cookie);
    if (!process || !read_word(process->python.runtime + process->python.layout.runtime_finalizing))
        return process;
    end_image(process, IMAGE_SHUT_DOWN);
    return NULL;
}

/*
 * Every page fault on the machine asks for its process, so the answers of slots_by_pid are cached. An entry
 * has the 22 bits of a PID in the initial namespace, `slots_epoch`, and the slot, which is 0 outside the job.
 */
#define CACHED_SLOTS 1024
__u64 cached_slots[CACHED_SLOTS];

/*
 * Returns the calling task's process, or NULL if it is not in the job. It looks up the PID and not a probe's
 * cookie, because tracepoints fire in every process, and a vfork child hits its parent's probes.
 */
static __always_inline struct process_slot *current_process(void)
{
    __u64 tgid = (__u32)bpf_get_current_task_btf()->tgid;
    __u64 *cached = &cached_slots[tgid % CACHED_SLOTS];
    __u64 entry = *(volatile __u64 *)cached, key = (tgid << 32 | slots_epoch) * PROCESS_SLOTS;
    if ((entry ^ key) >= PROCESS_SLOTS) {
        __u32 pid = current_pid();
        const __u32 *slot = bpf_map_lookup_elem(&slots_by_pid, &pid);
        *cached = entry = key | (slot ? *slot : 0);
    }
    return entry % PROCESS_SLOTS ? process_in_slot(entry % PROCESS_SLOTS) : NULL;
}

/*
 * Notes whether the OOM killer chose the calling process. The kernel marks its victim just after it sends
 * SIGKILL, so the mark can be missing when the signal is delivered. The exit of the last thread checks again.
 */
static __always_inline void check_for_oom_kill(struct process_slot *process)
{
    struct task_struct *task = (struct task_struct *)bpf_get_current_task();
    if (BPF_CORE_READ(task, signal, oom_mm))
        process->oom_killed_image = process->image;
}

/* Handles a call of _exit or the delivery of a fatal signal. */
static __always_inline void on_exiting(void)
{
    struct process_slot *process = current_process();
    if (!process)
        return;
    check_for_oom_kill(process);
    end_image(process, IMAGE_EXITING);
}

/*
 * Returns whether a signal that is being delivered is SIGKILL, or a crash for which there is no handler. The
 * kernel turns every fatal signal into SIGKILL before delivery, except those that dump core.
 */
static __always_inline bool signal_is_fatal(int number, struct k_sigaction *action)
{
    const __u32 crashes = 1 << SIGILL | 1 << SIGABRT | 1 << SIGBUS | 1 << SIGFPE | 1 << SIGSEGV;
    if (number == SIGKILL)
        return true;
    return (__u32)number < 32 && (crashes >> number & 1) && !BPF_CORE_READ(action, sa.sa_handler);
}
