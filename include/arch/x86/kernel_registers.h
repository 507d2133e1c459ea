/* The part of vmlinux.h that describes the kernel's saved registers on x86-64. */
#pragma once

/* The length of the registers in a perf_event program's context. */
#define PERF_REGISTER_WORDS 21

struct pt_regs {
    unsigned long ax, cx, dx, bx, sp, bp, si, di, r8, r9, r10, r11, r12, r13, r14, r15, ip, flags, orig_ax;
};

struct thread_struct {
    unsigned long fsbase;
};
