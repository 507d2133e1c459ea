/* The System V calling convention on x86-64, as a probe sees it. */
#pragma once

#include "state.h"

struct arguments {
    __u64 first, second, third;
    __u64 stack_pointer;
};

static __always_inline struct arguments arguments_at_entry(struct pt_regs *regs)
{
    return (struct arguments){regs->di, regs->si, regs->dx, regs->sp};
}

static __always_inline __u64 return_value(struct pt_regs *regs)
{
    return regs->ax;
}

/* At a return, what the stack pointer was at the matching entry: `ret` has popped one word since. */
static __always_inline __u64 stack_pointer_before_return(struct pt_regs *regs)
{
    return regs->sp - sizeof(__u64);
}

/* Only an entry stands at the probed address. This needs no kfunc, whose signature varies by kernel. */
static __always_inline bool is_entry(struct pt_regs *regs)
{
    return regs->ip == bpf_get_func_ip(regs);
}

/* Equal to pthread_self(). */
static __always_inline __u64 thread_pointer(void)
{
    return bpf_get_current_task_btf()->thread.fsbase;
}
