/*
 * Holds all threads of a process with ptrace, for a moment. No signal is taken from it and none is sent, so
 * it runs on unharmed whenever this process dies.
 */
#pragma once

#include "inject/sleeping_threads.h"

struct stopped_thread {
    pid_t tid;
    int signal; /* that it was about to take */
    bool is_stopped, has_exited;
};

struct ptrace_stop {
    const struct process *process;
    GArray *threads; /* of struct stopped_thread, the leader first; only those that are stopped */
    struct sleeping_threads sleepers; /* the other threads */
    bool suspends_seccomp;
};

/* Runs on a thread of its own, which alone may call ptrace. ERROR_BUSY asks for another halt. */
typedef bool ptrace_stop_work(struct ptrace_stop *stop, void *context, GError **error);

struct ptrace_stop_request {
    ptrace_stop_work *work;
    void *context;
    bool makes_system_calls; /* in the process */
};

/* Tries for up to five seconds. `paused_seconds` is that of the longest try. */
bool ptrace_stop_run(const struct process *process, struct ptrace_stop_request request,
                     double *paused_seconds, GError **error);

/* What would refuse a halt that makes system calls, found out without one. */
bool ptrace_stop_check(const struct process *process, GError **error);

/* The process that traces this one; 0 for none. */
pid_t ptrace_stop_tracer(const struct process *process);

/* The rest is for the work. */

/* To code as well as data. Up to eight bytes go in as one, even if this process is killed. Sets errno. */
bool ptrace_stop_write(const struct ptrace_stop *stop, uint64_t address, const void *data, size_t bytes);

/* An array of struct resume_point; NULL if the process has been killed. */
GArray *ptrace_stop_resume_points(const struct ptrace_stop *stop);

/* Lets one thread run until the test holds, and stops it again. False if that does not come to pass.
 */
bool ptrace_stop_let_run(const struct ptrace_stop *stop, struct stopped_thread *thread,
                         bool (*is_done)(const void *context), const void *context);
