/*
 * Gives the BPF programs access to the target's registers on arm64. The x86 header of this name has the
 * contract of each function.
 */
#pragma once

#include "bpf_arguments.h"
#include "dwarf_registers.h"

/* glibc and musl put a thread's descriptor just below its thread pointer. This is more than its size. */
#define THREAD_DESCRIPTOR_BYTES_MAX 4096

static __always_inline struct call_arguments arguments_at_entry(struct pt_regs *regs)
{
    return (struct call_arguments){regs->regs[0], regs->regs[1], regs->regs[2], regs->sp};
}

/* The result has replaced the first argument, but the kernel keeps that until the next system call. */
static __always_inline struct call_arguments arguments_after_system_call(struct pt_regs *regs)
{
    return (struct call_arguments){regs->orig_x0, regs->regs[1], regs->regs[2], regs->sp};
}

static __always_inline __u64 return_value(struct pt_regs *regs)
{
    return regs->regs[0];
}

static __always_inline __u64 stack_pointer_before_return(struct pt_regs *regs)
{
    return regs->sp;
}

static __always_inline bool is_entry(struct pt_regs *regs)
{
    return regs->pc == bpf_get_func_ip(regs);
}

static __always_inline __u64 thread_pointer_of(struct task_struct *task)
{
    return task->thread.uw.tp_value;
}

/*
 * A program sets its thread pointer without a system call, and the kernel saves it only when it switches
 * threads. So the value is stale from an exec until the next switch.
 */
static __always_inline __u64 thread_pointer(void)
{
    return thread_pointer_of(bpf_get_current_task_btf());
}

/* glibc tells the kernel at once about a word in the descriptor, which is to be cleared at the thread's exit.
 */
static __always_inline __u64 word_in_descriptor(void)
{
    struct task_struct *task = bpf_get_current_task_btf();
    __u64 address = 0;
    bpf_probe_read_kernel(&address, sizeof(address), &task->clear_child_tid);
    return address;
}

static __always_inline bool thread_pointer_is_current(void)
{
    return thread_pointer() - word_in_descriptor() < THREAD_DESCRIPTOR_BYTES_MAX;
}

static __always_inline bool is_calling_thread(__u64 pthread)
{
    return pthread && (thread_pointer() - pthread < THREAD_DESCRIPTOR_BYTES_MAX ||
                       word_in_descriptor() - pthread < THREAD_DESCRIPTOR_BYTES_MAX);
}

static __always_inline __u64 user_stack_pointer(void)
{
    return user_registers()->sp;
}

static __always_inline __u64 stack_pointer_of(struct task_struct *task)
{
    return ((struct pt_regs *)bpf_task_pt_regs(task))->sp;
}

static __always_inline bool is_in_system_call(void)
{
    return user_registers()->syscallno >= 0;
}

static __always_inline struct syscall_arguments current_system_call(void)
{
    const struct pt_regs *regs = user_registers();
    return (struct syscall_arguments){(__u64)regs->syscallno, regs->orig_x0, regs->regs[1],
                                      regs->regs[2],          regs->regs[3], regs->regs[4]};
}

/* The kernel emulates `ret` itself, so no exit of a function has to be a conditional branch. */
static __always_inline bool condition_holds(struct pt_regs *regs __attribute__((unused)),
                                            __u32 code __attribute__((unused)))
{
    return true;
}

/* The general registers are the first words of struct pt_regs, which is part of the kernel's ABI. */
static __always_inline __u64 register_value(struct pt_regs *regs, __u32 number)
{
    __u64 value;
    bpf_probe_read_kernel(&value, sizeof(value), (__u64 *)regs + number);
    return value;
}

static __always_inline __u64 argument(struct pt_regs *regs, __u32 index)
{
    return register_value(regs, index);
}

/* x19 to x30, sp and pc have the same order in struct pt_regs as in DWARF. */
static __always_inline void save_registers(__u64 *saved)
{
    bpf_probe_read_kernel(saved + DWARF_X19, (DWARF_REGISTERS - DWARF_X19) * sizeof(*saved),
                          &user_registers()->regs[DWARF_X19]);
}
