/*
 * Machine code that makes a batch of system calls in a thread of the target, and the register and stack
 * changes that run it. The stub ends by restoring the thread's signal mask and registers, so the thread
 * resumes its own code even if the profiler dies. Only the thread that has stopped the target with ptrace may
 * call this module.
 */
#pragma once

#include "proc/process.h"
#include "processor.h"

#define SYSCALL_BATCH_MAX 12

/*
 * One system call. Its fifth argument is always the descriptor of the batch's memfd, and `offset` is the
 * sixth, which suits mmap().
 */
struct system_call {
    uint64_t number, arguments[4], offset;
    int64_t result; /* a negative errno on failure */
};

/*
 * The calls that one run of the stub makes, in order. The caller fills in `memfd_name`, `calls` and `count`.
 */
struct syscall_batch {
    const char
        *memfd_name; /* unless NULL, the stub creates this memfd before the calls, and closes it after */
    int memfd_errno; /* why memfd_create() failed, or 0 */
    struct system_call calls[SYSCALL_BATCH_MAX];
    unsigned count;
    unsigned succeeded; /* how many calls succeeded; the first failure ends the batch */
};

/* The SYSCALL_STUB_BYTES bytes that the caller must write into the target before syscall_stub_start. */
__attribute__((visibility("hidden"))) extern const uint8_t syscall_stub_code[];

/* One run of the stub in one thread. */
struct syscall_stub;

/*
 * Saves the registers of the stopped thread `tid`, and writes the batch to its stack. `address` is where the
 * stub's code will be. The caller owns the result, and `process` must outlive it. Returns NULL if this thread
 * cannot be used: ptrace fails, its stack has no room, or it could not be resumed exactly where it is.
 */
struct syscall_stub *syscall_stub_new(const struct process *process, pid_t tid, uint64_t address,
                                      const struct syscall_batch *batch);
void syscall_stub_free(struct syscall_stub *stub);
DEFINE_SCOPED(syscall_stub)

/* Points the thread at the stub, which it runs once it is resumed. Returns false if ptrace fails. */
bool syscall_stub_start(const struct syscall_stub *stub, const struct syscall_batch *batch);

/*
 * Returns whether the thread has made all of its calls. `context` is the stub, so that this can be a
 * callback.
 */
bool syscall_stub_is_done(const void *context);

/*
 * Copies the results into the batch, and restores the registers of the thread, which must be stopped again.
 * Returns false if ptrace fails, or if the stub timed out and resumed the thread's own code, which may have
 * overwritten the results on the stack.
 */
bool syscall_stub_finish(const struct syscall_stub *stub, struct syscall_batch *batch);
