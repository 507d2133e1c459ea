/* Finds a task's process or thread id in the profiler's PID namespace or in its own. */
#pragma once

#include "state.h"

/* The kernel's MAX_PID_NS_LEVEL. */
#define PID_NAMESPACE_DEPTH 32
/* The kernel's PROC_PID_INIT_INO. */
#define INITIAL_PID_NAMESPACE 0xeffffffcU

/* Returns the address of pid->numbers[level], which holds the id in the namespace at that depth. */
static __always_inline struct upid *pid_at_level(struct pid *pid, __u32 level)
{
    return (void *)pid + bpf_core_field_offset(struct pid, numbers) + level * bpf_core_type_size(struct upid);
}

/* Returns a task's thread id in the profiler's PID namespace, or 0 if it is not visible there. */
VERIFIED_ONCE int id_seen_by_profiler(__u64 task_address)
{
    struct task_struct *task = (struct task_struct *)task_address;
    struct pid *pid = BPF_CORE_READ(task, thread_pid);
    __u32 deepest = BPF_CORE_READ(pid, level);
    for (__u32 level = 0; level <= PID_NAMESPACE_DEPTH && level <= deepest; level++) {
        struct upid *upid = pid_at_level(pid, level);
        if (BPF_CORE_READ(upid, ns, ns.inum) == profiler_pid_namespace)
            return BPF_CORE_READ(upid, nr);
    }
    return 0;
}

/*
 * Returns the calling process's PID in the profiler's namespace, or 0. This runs for every page fault on the
 * machine, so it has a fast path for a profiler in the initial namespace.
 */
static __always_inline __u32 current_pid(void)
{
    if (profiler_pid_namespace == INITIAL_PID_NAMESPACE)
        return bpf_get_current_pid_tgid() >> 32;
    struct task_struct *task = (struct task_struct *)bpf_get_current_task();
    return id_seen_by_profiler((__u64)BPF_CORE_READ(task, group_leader));
}

/* Returns the calling thread's id in its own PID namespace. */
static __always_inline __u32 tid_seen_by_target(void)
{
    struct task_struct *task = (struct task_struct *)bpf_get_current_task();
    struct pid *pid = BPF_CORE_READ(task, thread_pid);
    struct upid *upid = pid_at_level(pid, BPF_CORE_READ(pid, level));
    return BPF_CORE_READ(upid, nr);
}
