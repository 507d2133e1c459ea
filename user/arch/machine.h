/*
 * The interface to what depends on the processor: the registers of a stopped thread, and the analysis of
 * machine code that chooses where uprobes go. arch/x86 and arch/arm64 implement it.
 *
 * A function that takes a thread id uses ptrace. Only the thread that has stopped that target thread may call
 * it. Any thread may call the other functions, but those that take a binary are too slow to call under the
 * collect lock.
 */
#pragma once

#include "elf/binary.h"
#include "proc/process.h"

/*
 * Returns the distance from a thread pointer to `specific` in glibc's struct pthread, or 0 if it is unknown.
 * The arguments are that member's offset and the struct's size, or 0 if this glibc does not export them.
 */
int32_t machine_pthread_key_blocks(uint32_t offset, uint32_t pthread_bytes);

/* The number of the system call that the kernel's uretprobe trampoline can make, or 0 if it makes none. */
extern const uint32_t machine_uretprobe_syscall;

/*
 * Empty functions in the profiler, on which it tests and times uprobes. The kernel can emulate the first
 * instruction of the first three, and must single-step that of the last.
 */
typedef void test_function(uint64_t first, uint64_t second);
extern test_function *const machine_emulated_test_functions[3];
extern test_function *const machine_stepped_test_function;

/*
 * Returns whether a system call with this number and first argument is the one with which a C library sets up
 * its first thread's TLS.
 */
bool machine_syscall_sets_thread_pointer(uint64_t number, uint64_t first_argument);

/*
 * Returns whether the process has a hardware shadow stack enabled. Returns false if its status cannot be
 * read.
 */
bool machine_has_shadow_stack(const struct process *process);

/*
 * An address at which a stopped thread will resume: either at once, or when one of its signal handlers
 * returns.
 */
struct resume_point {
    pid_t tid;
    uint64_t address;
    uint64_t saved_at; /* where a signal frame holds `address`, or 0 if the instruction pointer holds it */
};

/*
 * Appends the resume points of a stopped thread to `points`, an array of struct resume_point. Signal frames
 * are found by scanning the top 32 KiB of the stack, so one can be missed, or be left over from a handler
 * that has returned. They are left out where a detour's jump is never longer than an instruction. Returns
 * false if ptrace fails.
 */
bool machine_resume_points(const struct process *process, pid_t tid, GArray *points);

/* Sets where a stopped thread will resume. Returns false if ptrace fails. */
bool machine_set_instruction_pointer(pid_t tid, uint64_t address);

/* The system call in which a thread was blocked. Only machine_restart_interrupted_call() reads the members.
 */
struct blocked_call {
    uint64_t number, arguments[6], stack_pointer, resume_address;
};

/* Returns what must be known about a thread before it is interrupted. The thread need not be traced yet. */
struct blocked_call machine_blocked_call(const struct process *process, pid_t tid);

/*
 * A few system calls, such as epoll_wait(), fail with EINTR after any ptrace stop. If the stopped thread was
 * in one, this makes the kernel restart the call as it does the others, so that the target does not notice
 * the stop.
 */
void machine_restart_interrupted_call(pid_t tid, const struct blocked_call *before);

/*
 * Returns a thread that is in a call which a stop would end with EINTR, and which
 * machine_restart_interrupted_call() cannot restart. Returns 0 if there is none. Nothing is traced or
 * stopped.
 */
pid_t machine_thread_in_unrestartable_call(const struct process *process);

/*
 * Returns whether a stopped thread is in one of the common system calls that wait, such as futex() or poll().
 * None of those starts or ends a thread.
 */
bool machine_is_in_sleeping_call(pid_t tid);

/*
 * Returns whether the kernel will restart the system call of a stopped thread when it resumes. Call it only
 * for a thread that was stopped in a system call.
 */
bool machine_will_restart_call(pid_t tid);

/*
 * The registers that a probe reads, and which must therefore still have their values from the function's
 * entry.
 */
struct probe_needs {
    unsigned arguments; /* how many of the first arguments */
    bool stack_pointer; /* a return probe needs it, to find the return address */
    bool ignores_null;  /* the probe may miss calls whose first argument is NULL */
};

struct probe_point {
    uint64_t offset; /* in bytes, from the function's entry */
    bool emulated; /* the kernel emulates this instruction; single-stepping one costs about ten times more */
};

/*
 * Chooses the cheapest instruction for a uprobe, among those at the start of a function that every call
 * executes exactly once with `needs` intact. `code` is the function, or its first part. If the kernel can
 * emulate none of them, the result is the entry itself.
 */
struct probe_point machine_probe_point(const uint8_t *code, size_t bytes, struct probe_needs needs);

/*
 * Chooses an instruction for a uprobe in a system call wrapper. It comes right after the system call, where
 * the call's arguments and its result are both known. The offset is 0 unless the code has exactly one
 * system call.
 */
struct probe_point machine_point_after_syscall(const uint8_t *code, size_t bytes);

/*
 * An instruction from which a function runs straight to its return, with the result already in a register. A
 * uprobe there can read the result without a uretprobe.
 */
struct function_exit {
    uint64_t address;        /* in the file */
    uint8_t result_register; /* by its number in the instruction encoding */
    bool emulated;           /* as in struct probe_point */
    bool is_conditional;     /* the instruction is a branch, and is an exit only if `condition` holds */
    uint8_t condition;       /* the processor's condition code */
    uint64_t frame_bytes;    /* how much stack is popped between here and the return; UINT64_MAX if unknown */
};

/*
 * Finds the exits of the function at this address in the file, such that a call that returns passes through
 * one of them. It follows tail calls within the file, except to the functions in `entries`, an array of
 * uint64_t addresses. It cannot follow a jump through a register. The caller owns the result, an array of
 * struct function_exit.
 */
GArray *machine_exits(const struct binary *binary, uint64_t function, const GArray *entries);

/* What a function's code refers to. The arrays hold uint64_t addresses in the file, without repeats. */
struct references {
    GArray *calls; /* the functions that it calls directly */
    GArray *data;  /* the addresses in its PC-relative operands */
    /*
     * Bit N is set if the function loads, or stores, the byte at offset N from some register other than the
     * stack pointer. This shows which fields it uses in the first 64 bytes of a struct.
     */
    uint64_t loaded_fields, stored_fields;
};

/*
 * Decodes the function at this address in the file. It follows the function's branches, so it needs no symbol
 * size, but it does not follow a jump to an exported function. The caller owns the result, which is never
 * NULL. references_free() accepts NULL.
 */
struct references *machine_references(const struct binary *binary, uint64_t function);
void references_free(struct references *references);
DEFINE_SCOPED(references)
