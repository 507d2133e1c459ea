/*
 * System calls that a halted thread makes for us, all in one run, since each stop of a thread can cost a
 * millisecond. The run ends by putting the thread's signal mask and registers back, so the thread finds its
 * own way home if this process dies.
 */
#pragma once

#include "inject/ptrace_stop.h"
#include "arch/syscall_stub.h"

/* Executable memory that the process never runs. */
struct spare_code {
    uint64_t address;
    uint8_t original[ERRAND_CODE_BYTES];
};

/* By an errand that was cut short. The next one puts it right. */
bool spare_code_is_taken(const struct spare_code *spare, const struct process *process);

/* Fails only if the errand could not be run. */
bool errand_run(struct errand *errand, struct halt *halt, const struct spare_code *spare, GError **error);
