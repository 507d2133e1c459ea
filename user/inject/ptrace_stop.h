/*
 * Holds all threads of a process with ptrace, for a moment. No signal is taken from it and none is sent, so
 * it runs on unharmed whenever this process dies.
 */
#pragma once

#include "inject/sleeping_threads.h"

struct halted_thread {
    pid_t tid;
    int signal; /* that it was about to take */
    bool is_stopped, has_exited;
};

struct halt {
    const struct process *process;
    GArray *threads;          /* of struct halted_thread, the leader first; only those that are stopped */
    struct sleepers sleepers; /* the other threads */
    bool suspends_seccomp;
};

/* Runs on a thread of its own, which alone may call ptrace. ERROR_BUSY asks for another halt. */
typedef bool halt_work(struct halt *halt, void *context, GError **error);

struct halt_request {
    halt_work *work;
    void *context;
    bool makes_system_calls; /* in the process */
};

/* Tries for up to five seconds. `paused_seconds` is that of the longest try. */
bool halt_run(const struct process *process, struct halt_request request, double *paused_seconds,
              GError **error);

/* What would refuse a halt that makes system calls, found out without one. */
bool halt_check(const struct process *process, GError **error);

/* The process that traces this one; 0 for none. */
pid_t halt_tracer(const struct process *process);

/* The rest is for the work. */

/* To code as well as data. Up to eight bytes go in as one, even if this process is killed. Sets errno. */
bool halt_write(const struct halt *halt, uint64_t address, const void *data, size_t bytes);

/* An array of struct resume_point; NULL if the process has been killed. */
GArray *halt_resume_points(const struct halt *halt);

/* Lets one thread run until the test holds, and stops it again. False if that does not come to pass.
 */
bool halt_let_run(const struct halt *halt, struct halted_thread *thread, bool (*is_done)(const void *context),
                  const void *context);
