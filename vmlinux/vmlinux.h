/*
 * The kernel constants and types that the BPF programs use. Each struct lists only the fields that they read.
 * When the programs are loaded, libbpf's CO-RE relocation takes the real offsets from the running kernel's
 * BTF.
 */
#pragma once

#include <linux/bpf.h>
#include <linux/types.h>

enum {
    SIGILL = 4,
    SIGABRT = 6,
    SIGBUS = 7,
    SIGFPE = 8,
    SIGKILL = 9,
    SIGSEGV = 11
};

enum {
    MADV_DONTNEED = 4,
    MADV_REMOVE = 9,
    MADV_POPULATE_READ = 22,
    MADV_POPULATE_WRITE = 23,
    MADV_COLLAPSE = 25
};

enum {
    MAP_SHARED = 0x1,
    MAP_FIXED = 0x10,
    MAP_LOCKED = 0x2000,
    MAP_POPULATE = 0x8000
};

/* The context of a perf_event program. Its layout is part of the kernel's stable interface. */
struct bpf_perf_event_data {
    __u64 regs[21];
    __u64 sample_period;
    __u64 addr;
};

#pragma clang attribute push(__attribute__((preserve_access_index)), apply_to = record)

struct pt_regs {
    unsigned long ax, cx, dx, bx, sp, bp, si, di, r8, r9, r10, r11, r12, r13, r14, r15, ip, flags, orig_ax;
};

struct ns_common {
    unsigned int inum;
};

struct pid_namespace {
    struct ns_common ns;
};

struct upid {
    int nr;
    struct pid_namespace *ns;
};

struct pid {
    unsigned int level;
    struct upid numbers[1];
};

struct thread_struct {
    unsigned long fsbase;
};

struct mm_struct {
    unsigned long start_brk, brk, start_stack;
};

struct vm_unmapped_area_info {
    unsigned long length;
};

typedef struct {
    int counter;
} atomic_t;

struct signal_struct {
    atomic_t live;
    struct mm_struct *oom_mm;
};

struct task_struct {
    int pid, tgid;
    int pagefault_disabled;
    struct mm_struct *mm;
    struct signal_struct *signal;
    struct task_struct *group_leader;
    struct pid *thread_pid;
    struct thread_struct thread;
};

struct sigaction {
    void (*sa_handler)(int);
};

struct k_sigaction {
    struct sigaction sa;
};

#pragma clang attribute pop
