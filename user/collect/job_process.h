/*
 * One process of the job between two execs: its state, its probes and its accounts. The caller of every
 * function here holds the collect lock. job_probes.h attaches the probes.
 */
#pragma once

#include "base/duty_cycle.h"
#include "base/message_queue.h"
#include "collect/native/unwinder.h"
#include "collect/recorder.h"
#include "probe/attach.h"
#include "probe/torch.h"

/* What the slowdown budget asks of a process's allocator probes. See tracking/pause.h. */
struct tracking_request {
    bool is_wanted, is_burst;
    double slowdown; /* for a pause: the ratio by which the probes have slowed the job */
    gint64 pause_us; /* when to finish a pause that has been begun; otherwise 0 */
};

struct job_process {
    struct image *image;
    struct image_accounts *accounts; /* NULL for a vfork child, and after its results have been dropped */
    struct code_map *code_map;       /* NULL without --native */
    struct probes probes;
    struct tracking_request tracking;
    struct torch torch;
    enum image_state state;

    bool is_named;     /* the user gave its pid, or it is the launched command */
    bool is_found;     /* it was found in a cgroup, and not as a child of another process of the job */
    uint32_t ancestor; /* the image number of its nearest ancestor that still runs, or 0 */
    bool has_python_ancestor;
    bool was_python; /* an earlier image of the same process was Python */

    bool is_pinned;   /* see job_pin() */
    gint64 attach_us; /* when to try next to attach to it; 0 for never */
    bool has_new_libraries;
    struct duty_cycle library_listing;
    bool was_seen_exited, shim_was_broken; /* at the last periodic check */

    bool was_oom_killed, awaits_oom_snapshot;
    uint64_t resident_bytes;   /* its share of the job's memory at the last page poll */
    struct memory_limit limit; /* at the last snapshot */
};

/* The objects and settings that all processes of a job share. Only the last field ever changes. */
struct job_context {
    struct bpf_handle *bpf;
    struct recorder *recorder;
    struct attach_state *attach;
    struct message_queue *messages;
    struct unwinder *unwinder;          /* NULL without --native */
    struct module_finder *finder;       /* only for the holder of the attach lock */
    struct module_finder *torch_finder; /* likewise; NULL unless GPUs are watched */
    bool merges_workers;
    bool has_cgroups;        /* the job is given as cgroups, and no process is named */
    bool is_tracking_paused; /* new processes get no allocator probes; it needs the collect lock */
};

/*
 * Returns a new process without probes or accounts; never NULL. If the process has already ended, nothing can
 * be read from its image. `source` is the process that forked it or that it replaces, or NULL if unknown.
 */
struct job_process *job_process_new(const struct job_context *context, uint32_t number, uint32_t slot,
                                    struct image_start start, const struct job_process *source);
/* Also removes its probes and closes its accounts. It must not be pinned. */
void job_process_free(const struct job_context *context, struct job_process *proc);

/* Opens its accounts if it runs. Their label depends on `is_named` and `is_found`, so set those first. */
void job_process_open_accounts(const struct job_context *context, struct job_process *proc,
                               const struct job_process *source);
/* Drops its live memory from the results. Does nothing if it has no accounts. */
void job_process_close_accounts(const struct job_context *context, struct job_process *proc);

/* Returns whether it is a Python process that no other Python process of the job has started. */
bool job_process_is_top(const struct job_process *proc);

/* Returns the size of its pymalloc pools, or 0 if no probe reports on them, so that they are like any other
 * pages. */
uint32_t job_process_pool_bytes(const struct job_process *proc);

/* Pauses allocation tracking in a running process, and removes its allocator probes in the background. */
void job_process_pause(const struct job_context *context, struct job_process *proc);

/* Removes all its probes in the background, and ends the attempts to attach. For a pinned process,
 * job_unpin() removes the probes instead. */
void job_process_unprobe(const struct job_context *context, struct job_process *proc);
