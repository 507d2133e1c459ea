/*
 * Gives the BPF programs access to the target's registers on x86-64: function arguments and results by the
 * System V calling convention, system call arguments, and page fault error codes.
 */
#pragma once

#include "vmlinux.h"

#include <bpf/bpf_helpers.h>

#include "arch/x86/dwarf_registers.h"

/* The first three integer arguments of a function, and the stack pointer. */
struct call_arguments {
    __u64 first, second, third;
    __u64 stack_pointer;
};

/* Returns the arguments at a probe on a function's entry, or on an instruction that still has them. */
static __always_inline struct call_arguments arguments_at_entry(struct pt_regs *regs)
{
    return (struct call_arguments){regs->di, regs->si, regs->dx, regs->sp};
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

/*
 * Returns the registers that the calling thread had when it entered the kernel. It works in tracepoint
 * programs as well as in uprobe programs.
 */
static __always_inline struct pt_regs *user_registers(void)
{
    return (struct pt_regs *)bpf_task_pt_regs(bpf_get_current_task_btf());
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

/* System call numbers, from the kernel's arch/x86/entry/syscalls/syscall_64.tbl. */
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

/* Returns whether a system call opens a new file, socket, pipe or other object that has a descriptor. */
static __always_inline bool call_opens_file(__u64 number)
{
    switch (number) {
    case 2:   /* open */
    case 22:  /* pipe */
    case 41:  /* socket */
    case 43:  /* accept */
    case 53:  /* socketpair */
    case 85:  /* creat */
    case 213: /* epoll_create */
    case 253: /* inotify_init */
    case 257: /* openat */
    case 283: /* timerfd_create */
    case 288: /* accept4 */
    case 289: /* signalfd4 */
    case 290: /* eventfd2 */
    case 291: /* epoll_create1 */
    case 293: /* pipe2 */
    case 294: /* inotify_init1 */
    case 319: /* memfd_create */
    case 425: /* io_uring_setup */
    case 434: /* pidfd_open */
    case 437: /* openat2 */
        return true;
    default:
        return false;
    }
}

/* The number of a system call, and its first five arguments. */
struct syscall_arguments {
    __u64 number;
    __u64 first, second, third, fourth, fifth;
};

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

/* Returns the descriptor of the file that a system call can add pages to, or -1 if there is none. */
static __always_inline int descriptor_filled_by(const struct syscall_arguments *call)
{
    switch (call->number) {
    case 1:   /* write */
    case 18:  /* pwrite64 */
    case 20:  /* writev */
    case 40:  /* sendfile */
    case 285: /* fallocate */
    case 296: /* pwritev */
    case 328: /* pwritev2 */
        return (int)call->first;
    case 275: /* splice */
    case 326: /* copy_file_range */
        return (int)call->third;
    case SYS_MMAP:
        return call->fourth & MAP_SHARED ? (int)call->fifth : -1;
    default:
        return -1;
    }
}

/* These two decode a page fault's error code, by the kernel's enum x86_pf_error_code. */
static __always_inline bool fault_was_present(__u64 error_code)
{
    return error_code & 1;
}

static __always_inline bool fault_is_write(__u64 error_code)
{
    return error_code >> 1 & 1;
}

/* Returns false for a kernel address, and so also for a negative errno returned in place of an address. */
static __always_inline bool is_user_address(__u64 address)
{
    return (__s64)address >= 0;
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
