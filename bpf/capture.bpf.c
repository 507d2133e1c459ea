/* The programs' entry points. Each source of events has a header of its own. */
#include "blocks.h"

char LICENSE[] SEC("license") = "Dual MIT/GPL";

/* Never set. The verifier knows that, and drops what it guards. */
const volatile bool never;

/*
 * From Linux 6.13 the JIT moves a program's stack to per-CPU memory, even though a uprobe program can be
 * preempted by another run of itself. That corrupts its variables and can crash the kernel. A program that
 * contains a tail call, reachable or not, keeps the thread's own stack.
 */
static __always_inline void stay_on_thread_stack(struct pt_regs *regs)
{
    if (never)
        bpf_tail_call(regs, NULL, 0);
}

/* Returns whether the call's return must be seen. */
static __noinline bool handle_call(struct pt_regs *regs)
{
    __u64 cookie = bpf_get_attach_cookie(regs);
    /* A pool's address is known only at the return. */
    if (cookie_role(cookie) == PROBE_OPEN_POOL)
        return true;
    if (!recording)
        return false;
    struct arguments arguments = arguments_at_entry(regs);
    switch (cookie_role(cookie)) {
    case PROBE_FREE:
        on_free(cookie, arguments.first);
        return false;
    case PROBE_MUNMAP: {
        const struct watched_process *process = process_before_shutdown(cookie);
        if (process && arguments.second == ARENA_BYTES)
            on_arena_freed(process, arguments.first);
        return false;
    }
    case PROBE_FREE_CODE:
        on_code_freed(cookie, arguments.first);
        return false;
    case PROBE_MAYBE_SHUTDOWN:
        process_before_shutdown(cookie);
        return false;
    case PROBE_EXIT:
        on_exiting();
        return false;
    default:
        return on_allocation_called(cookie, &arguments);
    }
}

static __always_inline void handle_return(struct pt_regs *regs)
{
    if (!recording)
        return;
    __u64 cookie = bpf_get_attach_cookie(regs);
    __u64 result = return_value(regs);
    if (cookie_role(cookie) != PROBE_OPEN_POOL) {
        on_allocation_returned(cookie, stack_pointer_before_return(regs), result);
        return;
    }
    struct watched_process *process = result ? process_before_shutdown(cookie) : NULL;
    if (process)
        on_pool_opened(process, result);
}

SEC("uprobe")
int on_call(struct pt_regs *regs)
{
    stay_on_thread_stack(regs);
    handle_call(regs);
    return 0;
}

SEC("uretprobe")
int on_return(struct pt_regs *regs)
{
    stay_on_thread_stack(regs);
    handle_return(regs);
    return 0;
}

/* For a session link, where returning 1 at the entry spares the target the return probe's trap. */
SEC("uprobe")
int on_call_or_return(struct pt_regs *regs)
{
    stay_on_thread_stack(regs);
    if (is_entry(regs))
        return handle_call(regs) ? 0 : 1;
    handle_return(regs);
    return 0;
}

SEC("raw_tp/sched_process_exec")
int on_exec(void *context __attribute__((unused)))
{
    on_replaced();
    return 0;
}

/* The last point at which a killed process still has its memory, on every supported kernel. */
SEC("raw_tp/signal_deliver")
int on_signal(struct bpf_raw_tracepoint_args *context)
{
    if (recording && signal_is_fatal((int)context->args[0], (struct k_sigaction *)context->args[2]))
        on_exiting();
    return 0;
}
