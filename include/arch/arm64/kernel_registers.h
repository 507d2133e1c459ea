/* The part of vmlinux.h that describes the kernel's saved registers on arm64. */
#pragma once

/* The length of the registers in a perf_event program's context, and which of them is the program counter. */
#define PERF_REGISTER_WORDS 34
#define PERF_PROGRAM_COUNTER 32

struct pt_regs {
    __u64 regs[31], sp, pc, orig_x0;
    __s32 syscallno;
};

struct thread_struct {
    struct {
        unsigned long tp_value;
    } uw;
};
