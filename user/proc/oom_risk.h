/*
 * Whether a process can be read without harm to its neighbours.
 *
 * A read through /proc holds the process's address space until it returns. If the OOM killer ends the process
 * just then, its memory does not go with it, and the kernel kills the next process that wants a page. So long
 * series of reads stop near a limit, and no read near one can be preempted. Any thread may use this module.
 */
#pragma once

#include <stdbool.h>
#include <sys/types.h>

#include "base/cleanup.h"

#define NEAR_LIMIT_REFUSAL                                                                                   \
    "the job is about to run out of memory, and reading it now could make the kernel kill a second "         \
    "process; raise its limit, or try again"

struct oom_risk;

struct oom_risk *oom_risk_new(pid_t pid);
void oom_risk_free(struct oom_risk *risk);

/* Waits while an OOM kill may be moments away. Returns false if that is still so after the timeout. */
bool oom_risk_await_low(struct oom_risk *risk, gint64 timeout_us);

/* These go around each read. The first returns what the second takes. */
bool oom_risk_begin_read(const struct oom_risk *risk);
void oom_risk_end_read(bool was_raised);
