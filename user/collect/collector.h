/*
 * The main thread's way into this folder. The collector owns the job, the recorder and the threads that feed
 * them. Each function takes the collect lock as it needs to, and returns copies, so callers never see the
 * lock. Only the main thread calls these functions.
 */
#pragma once

#include "base/message_queue.h"
#include "collect/job_stats.h"
#include "probe/attach.h"
#include "probe/torch.h"
#include "proc/tree.h"
#include "profile/snapshot.h"

/* The four objects must outlive the collector. */
struct collector_settings {
    struct bpf_handle *bpf;
    struct attach_state *attach;
    struct message_queue *messages;
    struct module_finder *finder; /* the caller may use it again after collector_stop() */
    struct bpf_settings bpf_settings;
    bool merges_workers;
    bool has_cgroups; /* the job is given as cgroups, and no process is named */
};

struct collector;

/* Returns NULL and sets `error` on failure. It starts no thread, and touches no process. */
struct collector *collector_new(struct collector_settings settings, GError **error);
/* Stops the collector if it runs. Its snapshots must have been freed. */
void collector_free(struct collector *collector);

/*
 * Adds the processes that the user named, an array of pid_t, with their descendants if BPF follows children.
 * Returns false and sets `error` if the job is too large.
 */
bool collector_adopt_named(struct collector *collector, const GArray *pids, GError **error);

/* Adds processes that were found in a cgroup, with their descendants. Those that do not fit are counted as
 * lost. */
void collector_adopt_found(struct collector *collector, const GArray *pids);

/*
 * Attaches to the processes that are waiting, and to the named ones that were not Python at the last try, and
 * returns when that is done. Check collector_take_error() afterwards. Once the collector has started, its
 * attach thread does this by itself.
 */
void collector_attach_now(struct collector *collector);

/* Turns the recording on, and starts the threads. Call it once, after the baseline page poll. */
void collector_start(struct collector *collector, gint64 now_us);

/* Stops the threads, and waits until all probes are out. Returns a new array of the pid_t that still run. */
GArray *collector_stop(struct collector *collector);

struct job_status collector_status(struct collector *collector);
struct job_stats collector_job_stats(struct collector *collector);
struct totals collector_totals(struct collector *collector);

/* Returns whether the interpreter of a named process has chosen its allocators. */
bool collector_named_has_started(struct collector *collector);

/* Returns the failure to attach to a named process, which the caller owns; NULL if there was none. */
GError *collector_take_error(struct collector *collector);

/* Returns the highest enum torch_state of any process. */
enum torch_state collector_torch_state(struct collector *collector);

/* Returns a new array of struct tree_node: the processes that still run, oldest first. */
GArray *collector_running_processes(struct collector *collector);

/* Returns a new table that maps each Python process's pid to an array of its live struct sampled_block. */
GHashTable *collector_sampled_blocks(struct collector *collector);

/* Returns the source text of a frame's line, which the caller frees, or NULL if it has not been read. */
char *collector_source_text(struct collector *collector, const struct frame *frame);

enum snapshot_reason {
    SNAPSHOT_PREVIEW,  /* for the screen; it changes nothing for the next snapshot */
    SNAPSHOT_INTERVAL, /* it ends an interval, and is the last to show processes that were OOM-killed */
    SNAPSHOT_LAST,     /* the recording stops too, and the probes begin to come out */
};

/*
 * Returns a new snapshot with its verdicts and source lines, which the caller owns. `run` has the fields that
 * only the caller knows. The snapshot refers to the collector's stacks, so free it before collector_gc().
 */
struct snapshot *collector_snapshot(struct collector *collector, enum snapshot_reason reason,
                                    struct run_info run);

/* Returns whether a stack table is filling up. */
bool collector_wants_gc(struct collector *collector);

/* Frees the stacks and frames that neither the collector nor `marks` refers to. */
void collector_gc(struct collector *collector, struct marks *marks);
