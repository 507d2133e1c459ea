/* The end of an image. Its state is frozen here, in the target, since the daemon would look too late. */
#pragma once

#include "pools.h"

static __always_inline void announce_state(struct watched_process *process, enum image_state state)
{
    process->state = state;
    struct event event = {EVENT_STATE_CHANGED, process->image, state};
    send(&event, sizeof(event), true);
}

static __always_inline void end_image(struct watched_process *process, enum image_state state)
{
    if (__sync_val_compare_and_swap(&process->state, IMAGE_RUNNING, IMAGE_ENDING) != IMAGE_RUNNING)
        return;
    if (process->lasting_image == process->image && is_probed(process))
        read_all_pools(process);
    announce_state(process, state);
}

/*
 * The process, unless its interpreter has begun to free everything. The flag is the mark, and not the call of
 * Py_FinalizeEx, because that first waits for the other threads, which may work on for hours.
 */
static __always_inline struct watched_process *process_before_shutdown(__u64 cookie)
{
    struct watched_process *process = running_process(cookie);
    if (!process || !read_word(process->python.runtime + process->python.layout.runtime_finalizing))
        return process;
    end_image(process, IMAGE_SHUT_DOWN);
    return NULL;
}

/* Goes by the task: a vfork child shares its parent's probes, and tracepoints fire in every process. */
static __always_inline struct watched_process *current_process(void)
{
    __u32 pid = current_pid();
    const __u32 *slot = bpf_map_lookup_elem(&slots_by_pid, &pid);
    return slot ? process_in_slot(*slot) : NULL;
}

/* The OOM killer marks its victim just after it has sent the signal, so the exit is a second chance to see
 * it. */
static __always_inline void check_for_oom_kill(struct watched_process *process)
{
    struct task_struct *task = (struct task_struct *)bpf_get_current_task();
    if (BPF_CORE_READ(task, signal, oom_mm))
        process->oom_killed_image = process->image;
}

static __always_inline void on_exiting(void)
{
    struct watched_process *process = current_process();
    if (!process)
        return;
    check_for_oom_kill(process);
    end_image(process, IMAGE_EXITING);
}

/* The kernel turns every fatal signal into SIGKILL before delivery, except those that dump core. */
static __always_inline bool signal_is_fatal(int number, struct k_sigaction *action)
{
    const __u32 crashes = 1 << SIGILL | 1 << SIGABRT | 1 << SIGBUS | 1 << SIGFPE | 1 << SIGSEGV;
    if (number == SIGKILL)
        return true;
    return (__u32)number < 32 && (crashes >> number & 1) && !BPF_CORE_READ(action, sa.sa_handler);
}
