/*
 * Runs system calls in a paused process. A small stub of machine code is written into unused executable
 * memory, and one of the process's threads runs it. The stub makes a whole batch of calls in one run, because
 * each stop of a thread can cost a millisecond. It ends by restoring the thread's signal mask and registers,
 * so the thread resumes its own code even if the profiler dies.
 */
#pragma once

#include "arch/syscall_stub.h"
#include "inject/ptrace_stop.h"

/* Executable memory that the process never runs, where the stub is written. */
struct code_cave {
    uint64_t address;
    uint8_t original[SYSCALL_STUB_BYTES]; /* its contents in the ELF file */
};

/*
 * Returns whether the cave differs from its original contents, as it does after a run that was cut short. The
 * next remote_syscall_run() restores it. Any thread may call this.
 */
bool code_cave_is_in_use(const struct code_cave *cave, const struct process *process);

/*
 * Runs the batch in one stopped thread, stores the results in the batch, and restores the cave. A system call
 * that fails shows only in those results. Returns false and sets ERROR_BUSY if the stub could not be run.
 * Call it only from the work function of ptrace_stop_run().
 */
bool remote_syscall_run(struct syscall_batch *batch, struct ptrace_stop *stop, const struct code_cave *cave,
                        GError **error);
