/* All that depends on the processor. The folder x86 is the one implementation. */
#pragma once

#include "elf/binary.h"
#include "proc/process.h"

/* glibc's offset of `specific` in struct pthread, for versions that do not publish it in libc. */
extern const uint32_t machine_pthread_key_blocks;

/* The system call that the kernel's return trampoline makes, from Linux 6.11. */
extern const uint32_t machine_uretprobe_syscall;

/* Functions of our own that do nothing, for trying probes on. Each is probed at its first instruction. */
typedef void test_function(uint64_t first, uint64_t second);
extern test_function *const machine_emulated_test_functions[3];
extern test_function *const machine_stepped_test_function;

bool machine_syscall_sets_thread_pointer(uint64_t number, uint64_t first_argument);

bool machine_has_shadow_stack(const struct process *process);

/* Where a stopped thread will go on: now, or once a signal handler has returned. */
struct resume_point {
    pid_t tid;
    uint64_t address;
    uint64_t saved_at; /* in a signal frame; 0 for the thread's register */
};

/* Of a thread that the caller has stopped with ptrace. Appends to an array of struct resume_point. */
bool machine_resume_points(const struct process *process, pid_t tid, GArray *points);
bool machine_set_instruction_pointer(pid_t tid, uint64_t address);

/* A few system calls fail with EINTR after any stop. This has them start again instead, as the others do. */
void machine_forgive_interruption(pid_t tid);

/* Of a stopped thread: whether its system call is one that waits, and that neither starts nor ends a thread.
 */
bool machine_is_in_sleeping_call(pid_t tid);

/* Of a thread that has been interrupted: whether the first thing that it does will be to make its call again.
 */
bool machine_will_restart_call(pid_t tid);

/* What a probe must still find as it was at the function's entry. */
struct probe_needs {
    unsigned arguments; /* how many, from the first */
    bool stack_pointer; /* for a return probe */
    bool ignores_null;  /* calls whose first argument is NULL need not be seen */
};

struct probe_point {
    uint64_t offset; /* from the function's entry */
    bool emulated;   /* else the kernel single-steps it, at about ten times the cost */
};

/* The cheapest place that each call passes exactly once. `code` is the function, or the start of it. */
struct probe_point machine_probe_point(const uint8_t *code, size_t bytes, struct probe_needs needs);

/*
 * A place that each call passes after its system call, with that call's arguments and result still in their
 * registers. The offset is 0 unless the code has exactly one system call.
 */
struct probe_point machine_point_after_syscall(const uint8_t *code, size_t bytes);

/* A place from which a function goes straight to its return, with its result already in a register. */
struct function_exit {
    uint64_t address;
    uint8_t result_register;
    bool emulated, is_conditional;
    uint8_t condition;    /* under which it does so */
    uint64_t frame_bytes; /* that it takes off the stack on the way; UINT64_MAX if unknown */
};

/*
 * An array of struct function_exit, one of which each call that returns passes. It follows jumps to other
 * functions of the file, except those in `entries`, an array of uint64_t addresses.
 */
GArray *machine_exits(const struct binary *binary, uint64_t function, const GArray *entries);

/* What a function refers to, as arrays of uint64_t addresses without repeats. */
struct references {
    GArray *calls; /* functions that it calls directly */
    GArray *data;  /* fixed addresses that it loads or stores */
    /* A bit for each of the first 64 bytes of any structure, off the stack, that it loads or stores. */
    uint64_t loaded_fields, stored_fields;
};

/* Follows the function's branches, so it needs no symbol; it stops at a jump to an exported function. */
struct references *machine_references(const struct binary *binary, uint64_t function);
void references_free(struct references *references);
DEFINE_SCOPED(references)
