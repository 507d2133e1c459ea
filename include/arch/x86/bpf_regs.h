/*
 * Gives the BPF programs access to the target's registers on x86-64: function arguments and results by the
 * System V calling convention, and system call arguments.
 */
#pragma once

#include "bpf_arguments.h"
#include "dwarf_registers.h"

/* Returns the arguments at a probe on a function's entry, or on an instruction that still has them. */
static __always_inline struct call_arguments arguments_at_entry(struct pt_regs *regs)
{
    return (struct call_arguments){regs->di, regs->si, regs->dx, regs->sp};
}

/* Returns the arguments of the system call that was made just before a probe. */
static __always_inline struct call_arguments arguments_after_system_call(struct pt_regs *regs)
{
    return arguments_at_entry(regs);
}

/* Returns the function's result at a return probe, or a system call's result just after the call. */
static __always_inline __u64 return_value(struct pt_regs *regs)
{
    return regs->ax;
}

/*
 * At a return probe, returns the stack pointer that the function had at its entry, before `ret` popped the
 * return address.
 */
static __always_inline __u64 stack_pointer_before_return(struct pt_regs *regs)
{
    return regs->sp - sizeof(__u64);
}

/*
 * Returns whether a uprobe session program is running for the entry and not for the return. Only at the entry
 * is the instruction pointer at the probed address. The kernel has a kfunc for this, but its signature varies
 * between versions.
 */
static __always_inline bool is_entry(struct pt_regs *regs)
{
    return regs->ip == bpf_get_func_ip(regs);
}

/* Returns the calling thread's thread pointer, which equals pthread_self(). */
static __always_inline __u64 thread_pointer(void)
{
    return bpf_get_current_task_btf()->thread.fsbase;
}

/* Returns whether thread_pointer() is certain to be up to date, given that the C library is glibc. */
static __always_inline bool thread_pointer_is_current(void)
{
    return true;
}

/* Returns whether a pthread_t is that of the calling thread. */
static __always_inline bool is_calling_thread(__u64 pthread)
{
    return pthread == thread_pointer();
}

static __always_inline __u64 user_stack_pointer(void)
{
    return user_registers()->sp;
}

/* These two are for any thread, as of the last time that it left its own code or the processor. */
static __always_inline __u64 stack_pointer_of(struct task_struct *task)
{
    return ((struct pt_regs *)bpf_task_pt_regs(task))->sp;
}

static __always_inline __u64 thread_pointer_of(struct task_struct *task)
{
    return task->thread.fsbase;
}

/* Returns whether the calling thread entered the kernel by a system call, and not by a fault or interrupt. */
static __always_inline bool is_in_system_call(void)
{
    return (__s64)user_registers()->orig_ax >= 0;
}

/* Returns the system call that the calling thread is in. It is valid only if is_in_system_call(). */
static __always_inline struct syscall_arguments current_system_call(void)
{
    const struct pt_regs *regs = user_registers();
    return (struct syscall_arguments){regs->orig_ax, regs->di, regs->si, regs->dx, regs->r10, regs->r8};
}

/*
 * Returns whether a conditional jump would be taken. `code` is the low four bits of its opcode, and each odd
 * code is the negation of the even code before it.
 */
static __always_inline bool condition_holds(struct pt_regs *regs, __u32 code)
{
    __u64 flags = regs->flags;
    __u64 carry = flags & 1, parity = flags >> 2 & 1, zero = flags >> 6 & 1, sign = flags >> 7 & 1;
    __u64 overflow = flags >> 11 & 1, less = sign ^ overflow;
    __u64 even_codes = overflow | carry << 1 | zero << 2 | (carry | zero) << 3 | sign << 4 | parity << 5 |
                       less << 6 | (less | zero) << 7;
    return ((even_codes >> (code >> 1)) ^ code) & 1;
}

/* Returns a general register, given the number that it has in an instruction's encoding. */
static __always_inline __u64 register_value(struct pt_regs *regs, __u32 number)
{
    /*
     * Each hex digit is the index of a register's word in struct pt_regs, from r15 on the left to rax on the
     * right. The layout of that struct is part of the kernel's ABI.
     */
    const __u64 words = 0x01236789ed405cbaULL;
    __u64 value;
    bpf_probe_read_kernel(&value, sizeof(value), (__u64 *)regs + (words >> 4 * number & 15));
    return value;
}

/* Returns one of a function's first six integer arguments. The first has index 0. */
static __always_inline __u64 argument(struct pt_regs *regs, __u32 index)
{
    /* Each hex digit is the number of an argument register, from r9 on the left to rdi on the right. */
    return register_value(regs, 0x981267 >> 4 * index & 15);
}

/* Saves the registers that unwinding needs into an array indexed by DWARF register number. */
static __always_inline void save_registers(__u64 *saved)
{
    struct pt_regs *regs = user_registers();
    saved[DWARF_RBX] = regs->bx;
    saved[DWARF_RBP] = regs->bp;
    saved[DWARF_STACK_POINTER] = regs->sp;
    saved[DWARF_R12] = regs->r12;
    saved[DWARF_R13] = regs->r13;
    saved[DWARF_R14] = regs->r14;
    saved[DWARF_R15] = regs->r15;
    saved[DWARF_PROGRAM_COUNTER] = regs->ip;
}
