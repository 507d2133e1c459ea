/*
 * System calls that a halted thread makes for us, all in one run, since each stop of a thread can cost a
 * millisecond. The run ends by putting the thread's signal mask and registers back, so the thread finds its
 * own way home if this process dies.
 */
#pragma once

#include "arch/syscall_stub.h"
#include "inject/ptrace_stop.h"

/* Executable memory that the process never runs. */
struct code_cave {
    uint64_t address;
    uint8_t original[SYSCALL_STUB_BYTES];
};

/* By an errand that was cut short. The next one puts it right. */
bool code_cave_is_in_use(const struct code_cave *cave, const struct process *process);

/* Fails only if the errand could not be run. */
bool remote_syscall_run(struct syscall_batch *batch, struct ptrace_stop *stop, const struct code_cave *cave,
                        GError **error);
