/*
 * Decides whether a process is too close to an OOM kill to be read safely.
 *
 * A read through /proc holds a reference to the process's address space until it returns. If the OOM killer
 * kills the process just then, its memory is not released, and the kernel kills a second process at the next
 * allocation. This module prevents that in two ways: a long series of reads pauses when a memory limit is
 * very close, and each read near a limit runs at real-time priority so that ordinary threads cannot preempt
 * it.
 *
 * Any thread may call these functions, and several may use one struct oom_risk at once.
 */
#pragma once

#include <stdbool.h>
#include <sys/types.h>

#include "base/cleanup.h"

/* The message for the user when a command gives up for this reason. */
#define NEAR_OOM_MESSAGE                                                                                     \
    "the job is about to run out of memory, and reading it now could make the kernel kill a second "         \
    "process; raise its limit, or try again"

struct oom_risk;

/*
 * Returns the state for one process, which the caller owns. It reads nothing yet. oom_risk_free() accepts
 * NULL.
 */
struct oom_risk *oom_risk_new(pid_t pid);
void oom_risk_free(struct oom_risk *risk);

/*
 * Waits while an OOM kill may be moments away. Returns true once it is safe to read, or false if the risk is
 * still high after the timeout. With a timeout of 0 it does not sleep, but it may still read cgroup files.
 */
bool oom_risk_await_low(struct oom_risk *risk, gint64 timeout_us);

/*
 * Call this before each read of the process. Unless the last oom_risk_await_low() found every limit far
 * away, it raises the calling thread to SCHED_FIFO. Returns whether it did.
 */
bool oom_risk_begin_read(const struct oom_risk *risk);

/*
 * Call this after the read, with the result of oom_risk_begin_read(). It restores the thread's priority, and
 * preserves errno.
 */
void oom_risk_end_read(bool was_raised);
