/*
 * The processes that are watched, as they start and end. One that ends takes its findings with it, except
 * that the end of the last top process freezes them all, so that they can be the result.
 */
#pragma once

#include "collect/job_process.h"
#include "collect/job_stats.h"

struct job;

/* Borrows the tools. */
struct job *job_new(const struct job_context *context);
void job_free(struct job *job);

/* Adds processes that the user has named, and probes them. `pids` is an array of pid_t. */
bool job_adopt(struct job *job, const GArray *pids, bool with_children, GError **error);

/* The same for those that were found in a cgroup, at any time. What fails is a warning. */
void job_adopt_found(struct job *job, const GArray *pids);

/* For EVENT_IMAGE_STARTED and those after it. */
void job_handle(struct job *job, const struct event *event);

/* Does what is due. It comes after the events, since a child that has run exec by then needs no probes. */
void job_poll(struct job *job);
gint64 job_due_us(const struct job *job);

/* Makes it due at once to look for an interpreter in the named processes. */
void job_discover_python(struct job *job);

/* Learns from the kernel's slots what lost events would have told. */
void job_resync(struct job *job);

/* Takes all probes out, and places no more. */
void job_unprobe(struct job *job);

/* Those that were OOM-killed keep their findings until this is called, so that a snapshot can show them. */
void job_release_victims(struct job *job);

/* NULL once it has been forgotten. */
struct job_process *job_find_process(const struct job *job, uint32_t image);

/* Eldest first. */
const GPtrArray *job_processes(const struct job *job);

struct job_status {
    bool is_recording; /* an interpreter has been probed */
    bool named_is_python;
    bool is_over;            /* the named processes have all ended */
    enum image_state ending; /* of the process that the findings are frozen at; else IMAGE_RUNNING */
    gint64 frozen_us;
    bool has_victims; /* that await job_release_victims */
    uint64_t changes; /* starts and ends */
};

struct job_status job_status(const struct job *job);

/* Whether the interpreter of a named process has. */
bool job_named_has_started(const struct job *job);

const struct job_stats *job_get_stats(const struct job *job);

/* A named process that cannot be probed ends the run. NULL if there has been none. */
GError *job_take_error(struct job *job);
