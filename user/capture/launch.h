/*
 * Starts the command of `pyheapbpf -- COMMAND`. After each exec, the command is held once its libraries are
 * mapped and before any of them has run, so that the probes are in place for its first allocation. It is held
 * with ptrace and without breakpoints, so it simply runs on if the profiler dies.
 *
 * Only the main thread may call this module, because ptrace ties the command to the thread that started it.
 */
#pragma once

#include <signal.h>
#include <sys/types.h>

#include "base/error.h"

struct launch;

struct launch_request {
    char *const *command;  /* ends with NULL, and must outlive the launch */
    bool stdout_to_stderr; /* redirect the command's stdout, to keep the profiler's free for the result */
    bool may_be_parked;    /* the caller may use launch_park() */
    const sigset_t *ignored_signals; /* those that were ignored when the profiler started */
};

/*
 * Forks and starts tracing the command. Under sudo, the command runs as the user who ran sudo. Call it before
 * any thread but the log's writer has started, because the child looks the user up before its exec. Returns a
 * launch that the caller owns, or NULL with `error` set. A failed exec is reported later, by
 * launch_check_started().
 */
struct launch *launch_start(struct launch_request request, GError **error);

/* Frees the launch, which may be NULL. It does not end the command. */
void launch_free(struct launch *launch);

pid_t launch_pid(const struct launch *launch);

enum launch_step {
    LAUNCH_RUNNING,
    LAUNCH_LOADED, /* the command is held until the caller continues, steps, parks, releases or aborts it */
    LAUNCH_EXITED,
};

/*
 * Handles the command's pending ptrace stops without waiting, and returns its state. Call it on each SIGCHLD.
 */
enum launch_step launch_advance(struct launch *launch);

/*
 * Resumes a command that is not Python yet, such as a wrapper script. The command is held again if it loads
 * more libraries at start-up, and after its next exec.
 */
void launch_continue(struct launch *launch);

/* Resumes the command, and holds it again at its next system call. */
void launch_step(struct launch *launch);

/*
 * Stops tracing the command so that --inject can trace it, and keeps it stopped with SIGSTOP until
 * launch_release().
 */
void launch_park(struct launch *launch);

/* Stops tracing the command, and lets it run without being held again. */
void launch_release(struct launch *launch);

/* Kills the command and waits for it. A command that is held has not yet run the program that it loaded. */
void launch_abort(struct launch *launch);

/*
 * Waits for the command to exit. Returns its exit status, or 128 plus the number of the signal that killed
 * it.
 */
int launch_wait(struct launch *launch);

/*
 * Returns false and sets `error` if the command could not be executed at all. Call it after the command
 * exits.
 */
bool launch_check_started(const struct launch *launch, GError **error);
