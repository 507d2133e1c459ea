/*
 * Access to an arm64 thread that ptrace has stopped, for the other files of arch/arm64. Only the thread that
 * has stopped it may call these functions.
 *
 * Before such a stop, the kernel has already prepared the restart of an interrupted system call: the program
 * counter is back at the `svc`, and x0 has the first argument again. Nothing else shows that it was in a
 * call.
 */
#pragma once

#include <sys/user.h>

#include "arch/common.h"

/* The register that has the number of a system call. */
#define SYSCALL_NUMBER 8

/* Reads one of the kernel's register sets, such as NT_PRSTATUS. Returns how many bytes it has read, or 0. */
size_t read_register_set(pid_t tid, int set, void *out, size_t bytes);
bool write_register_set(pid_t tid, int set, const void *data, size_t bytes);

/* Returns whether the thread's next instruction is a system call. */
bool is_at_system_call(pid_t tid, const struct user_regs_struct *registers);
