/* The System V calling convention on x86-64, as a probe sees it. */
#pragma once

#include "vmlinux.h"

#include <bpf/bpf_helpers.h>

#include "arch/x86/dwarf_registers.h"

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

/* The calling thread's registers as it left user space, in any kind of program. */
static __always_inline struct pt_regs *user_registers(void)
{
    return (struct pt_regs *)bpf_task_pt_regs(bpf_get_current_task_btf());
}

static __always_inline __u64 user_stack_pointer(void)
{
    return user_registers()->sp;
}

/* From the kernel's arch/x86/entry/syscalls/syscall_64.tbl. */
enum {
    SYS_READ = 0,
    SYS_MMAP = 9,
    SYS_IOCTL = 16,
    SYS_PREAD64 = 17,
    SYS_READV = 19,
    SYS_MADVISE = 28,
    SYS_SHMAT = 30,
    SYS_MLOCK = 149,
    SYS_MLOCKALL = 151,
    SYS_IO_SUBMIT = 209,
    SYS_PREADV = 295,
    SYS_MLOCK2 = 325,
    SYS_PREADV2 = 327,
    SYS_IO_URING_ENTER = 426,
    SYS_IO_URING_REGISTER = 427,
};

struct system_call {
    __u64 number;
    __u64 first, second, third, fourth;
};

static __always_inline bool is_in_system_call(void)
{
    return (__s64)user_registers()->orig_ax >= 0;
}

static __always_inline struct system_call current_system_call(void)
{
    const struct pt_regs *regs = user_registers();
    return (struct system_call){regs->orig_ax, regs->di, regs->si, regs->dx, regs->r10};
}

/* From the kernel's enum x86_pf_error_code. */
static __always_inline bool fault_was_present(__u64 error_code)
{
    return error_code & 1;
}

static __always_inline bool fault_is_write(__u64 error_code)
{
    return error_code >> 1 & 1;
}

static __always_inline bool is_user_address(__u64 address)
{
    return (__s64)address >= 0;
}

/* Whether a conditional jump's test holds. Odd codes are the opposites of the even ones. */
static __always_inline bool condition_holds(struct pt_regs *regs, __u32 code)
{
    __u64 flags = regs->flags;
    __u64 carry = flags & 1, parity = flags >> 2 & 1, zero = flags >> 6 & 1, sign = flags >> 7 & 1;
    __u64 overflow = flags >> 11 & 1, less = sign ^ overflow;
    __u64 even_codes = overflow | carry << 1 | zero << 2 | (carry | zero) << 3 | sign << 4 | parity << 5 |
                       less << 6 | (less | zero) << 7;
    return ((even_codes >> (code >> 1)) ^ code) & 1;
}

/* By its number in an instruction's encoding. */
static __always_inline __u64 register_value(struct pt_regs *regs, __u32 number)
{
    /* struct pt_regs is part of the kernel's interface. One hex digit for each, in words, from r15 to rax. */
    const __u64 words = 0x01236789ed405cbaULL;
    __u64 value;
    bpf_probe_read_kernel(&value, sizeof(value), (__u64 *)regs + (words >> 4 * number & 15));
    return value;
}

/* One of the first six, from 0. */
static __always_inline __u64 argument(struct pt_regs *regs, __u32 index)
{
    /* One hex digit for each, from r9 to rdi. */
    return register_value(regs, 0x981267 >> 4 * index & 15);
}

/* Those that unwinding starts from, as the probe has found them. */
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
