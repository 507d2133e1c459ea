/* What the bpf_regs.h of every processor shares: the types of arguments, and where the kernel saves
 * registers. */
#pragma once

#include "vmlinux.h"

#include <bpf/bpf_helpers.h>
#include <stdbool.h>

/* The first three integer arguments of a function, and the stack pointer. */
struct call_arguments {
    __u64 first, second, third;
    __u64 stack_pointer;
};

/* The number of a system call, and its first five arguments. */
struct syscall_arguments {
    __u64 number;
    __u64 first, second, third, fourth, fifth;
};

/*
 * Returns the registers that the calling thread had when it entered the kernel. It works in tracepoint
 * programs as well as in uprobe programs.
 */
static __always_inline struct pt_regs *user_registers(void)
{
    return (struct pt_regs *)bpf_task_pt_regs(bpf_get_current_task_btf());
}

/* Returns false for a kernel address, and so also for a negative errno returned in place of an address. */
static __always_inline bool is_user_address(__u64 address)
{
    return (__s64)address >= 0;
}
