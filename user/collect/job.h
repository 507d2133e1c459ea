/*
 * The set of profiled processes, kept up to date as they fork, exec and exit.
 *
 * When a process ends, its live memory leaves the results. The exception is the last top process (see
 * job_process_is_top): its end freezes the results of all processes, so that they can be the final result.
 * The results thaw if another Python program carries the job on.
 *
 * The caller of every function here holds the collect lock, and no function releases it.
 */
#pragma once

#include "collect/job_process.h"
#include "collect/job_stats.h"

struct job;

/* Returns an empty job; never NULL. The context must outlive it. */
struct job *job_new(const struct job_context *context);
/* Also removes the probes of its processes. */
void job_free(struct job *job);

/* These two results never change, so the functions need no lock. */
const struct job_context *job_context(const struct job *job);
/* The job owns this eventfd, and signals it when it has new work for the attach thread. */
int job_work_fd(const struct job *job);

/*
 * Adds a process that was running already, and tells BPF to follow it. `parent_pid` is its nearest ancestor
 * in the job, or 0 for a process that the user named or that was found in a cgroup. Succeeds too if BPF
 * already follows the process. Returns false and sets `error` if the job is full.
 */
bool job_adopt(struct job *job, pid_t pid, pid_t parent_pid, GError **error);

/* Ends the first attach: processes that are adopted from now on count as started during the run. */
void job_start(struct job *job);

/* Applies an event of the type EVENT_IMAGE_STARTED, EVENT_STATE_CHANGED or EVENT_LIBRARIES_CHANGED. */
void job_handle(struct job *job, const struct event_header *event);

/* Reads the starts and exits that lost events would have reported from BPF's process slots. */
void job_resync(struct job *job);

/* Finds the exits that BPF cannot report. Call it about once a second. */
void job_find_missed_exits(struct job *job);

/* Thaws frozen results if another Python program carries the job on. Call it after each round of attaching.
 */
void job_thaw_if_continued(struct job *job);

/*
 * Lets the caller use a process while the collect lock is released. Until job_unpin(), the process is not
 * freed, its probes are not removed, and its BPF slot is not given to another process; its state and its
 * accounts can still change. Only the holder of the attach lock may pin, and only one process at a time.
 */
void job_pin(struct job *job, struct job_process *proc);
/* Does what the pin has delayed, which may free the process. */
void job_unpin(struct job *job, struct job_process *proc);

/* Records that a process is Python. Takes the plan. */
void job_set_plan(struct job *job, struct job_process *proc, struct attach_plan *plan);

/* Records that the probes of a process have just gone in. */
void job_note_attached(struct job *job, const struct job_process *proc);

/* Removes all probes in the background, and attaches no more. */
void job_unprobe(struct job *job);
bool job_is_unprobed(const struct job *job);

/* Drops the results of OOM-killed processes, which are kept until this call so that a snapshot shows them. */
void job_release_victims(struct job *job);

/*
 * These return what the job owns, which is valid until the collect lock is released. The first two return
 * NULL if there is no such process. The array holds struct job_process pointers, oldest first, and includes
 * ended processes that still have a slot or results.
 */
struct job_process *job_find_process(const struct job *job, uint32_t image);
struct job_process *job_find_pid(const struct job *job, pid_t pid);
const GPtrArray *job_processes(const struct job *job);
const struct job_stats *job_get_stats(const struct job *job);

struct job_status job_status(const struct job *job);

/* Returns the highest state of any process. It checks which back end each running torch has now. */
enum torch_state job_torch_state(const struct job *job);

/* Returns whether the interpreter of a named process has chosen its allocators. */
bool job_named_has_started(const struct job *job);

/*
 * The job's error is the failure to attach to a named process, which ends the run. job_set_error() takes the
 * error and wakes the main thread. job_take_error() gives it to the caller, or returns NULL if there is none.
 */
void job_set_error(struct job *job, GError *error);
bool job_has_error(const struct job *job);
GError *job_take_error(struct job *job);
