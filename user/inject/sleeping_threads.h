/*
 * Keeps a process's sleeping threads from running any of its code, without stopping them. Each thread is left
 * in its system call, and is traced so that it stops if the call returns. Stopping and resuming a thread
 * takes some tens of microseconds, so with thousands of threads a pause would otherwise last a sixth of a
 * second.
 *
 * Only the tracer thread (see ptrace_stop.h) may call sleeping_threads_hold(). The kernel releases the held
 * threads when the tracer thread exits.
 */
#pragma once

#include "arch/machine.h"

/* The threads that are held. The caller creates and frees both containers. */
struct sleeping_threads {
    GHashTable *tids;      /* a set of thread ids */
    GArray *resume_points; /* of struct resume_point; they cannot change while the threads are held */
};

/*
 * Holds each thread in `tids`, an array of pid_t, that is asleep in a system call, and adds it to `sleepers`.
 * It interrupts only a few threads at a time, and leaves those that are not asleep untraced. Returns false if
 * a thread does not respond; the calling thread must then exit, which releases it.
 */
bool sleeping_threads_hold(struct sleeping_threads *sleepers, const struct process *process,
                           const GArray *tids);

/*
 * Returns whether a thread that the profiler traces has exited, without reaping it. The result is also true
 * for a thread that is neither a tracee nor a child. Any thread may call this.
 */
bool tracee_has_exited(pid_t tid);
