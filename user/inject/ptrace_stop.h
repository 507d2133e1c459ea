/*
 * Pauses all threads of a process with ptrace, runs a work function, and resumes them. It sends the process
 * no signal and consumes none of its signals, so the process runs on unharmed if the profiler dies at any
 * point.
 *
 * Each attempt starts a *tracer thread*, which makes all the ptrace calls and runs the work function. When
 * that thread exits, the kernel detaches any thread of the target that it still traces.
 */
#pragma once

#include "inject/sleeping_threads.h"

struct stopped_thread {
    pid_t tid;
    int signal; /* the signal that it was about to receive when it stopped, or 0 */
    bool is_stopped, has_exited;
    struct blocked_call before;
};

/* A process that is paused. It is valid only while the work function runs. */
struct ptrace_stop {
    const struct process *process;
    GArray *threads; /* of struct stopped_thread: those that are stopped, the leader first; never empty */
    struct sleeping_threads sleepers; /* all the other threads */
    bool suspends_seccomp;            /* the stopped threads are traced with PTRACE_O_SUSPEND_SECCOMP */
};

/*
 * The work to do while the process is paused. It runs on the tracer thread. On failure it must set `error`
 * and return false. After ERROR_BUSY, the process is resumed and paused again, and the work runs again.
 */
typedef bool ptrace_stop_work(struct ptrace_stop *stop, void *context, GError **error);

struct ptrace_stop_request {
    ptrace_stop_work *work;
    void *context;
    bool makes_system_calls; /* the work runs system calls in the process, so seccomp must be suspended */
};

/*
 * Pauses the process, runs the work and resumes the process. It retries for about five seconds after
 * ERROR_BUSY, and sets `*paused_seconds` to the longest single pause. Returns false and sets `error` on
 * failure. Any thread may call it, but not under the collect lock.
 */
bool ptrace_stop_run(const struct process *process, struct ptrace_stop_request request,
                     double *paused_seconds, GError **error);

/*
 * Checks, without pausing the process, whether a request that makes system calls would be refused. If so, it
 * sets `error` and returns false. Any thread may call it.
 */
bool ptrace_stop_check(const struct process *process, GError **error);

/*
 * Returns the TracerPid of the process's main thread, which is 0 if it is not traced. Any thread may call it.
 */
pid_t ptrace_stop_tracer(const struct process *process);

/* Only the work function may call the functions below. */

/*
 * Writes to the process's memory, including its read-only code. A write of up to eight bytes is made whole or
 * not at all, even if the profiler is killed. Returns false and sets errno on failure.
 */
bool ptrace_stop_write(const struct ptrace_stop *stop, uint64_t address, const void *data, size_t bytes);

/*
 * Returns the addresses at which the process's threads will resume, as an array of struct resume_point that
 * the caller owns. Returns NULL if the process has been killed.
 */
GArray *ptrace_stop_resume_points(const struct ptrace_stop *stop);

/*
 * Resumes one thread until `is_done` returns true, and then stops it again. Returns false if that takes over
 * two seconds, if the thread exits, or if it receives a signal other than SIGSTOP.
 */
bool ptrace_stop_let_run(const struct ptrace_stop *stop, struct stopped_thread *thread,
                         bool (*is_done)(const void *context), const void *context);
