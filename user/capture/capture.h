/* Records the memory of a job. For the main thread. */
#pragma once

#include "capture/overhead.h"
#include "proc/tree.h"

struct capture_settings {
    struct bpf_settings bpf;
    struct overhead_settings overhead;
    bool merges_workers, is_continuous;
    GPtrArray *cgroups; /* paths; if there are any, no process is named */
};

struct capture;

/* Loads the BPF programs, and touches no process yet. */
struct capture *capture_new(struct capture_settings settings, GError **error);

/*
 * Takes the gates out, and waits until the probes are, which can take seconds on an old kernel. Snapshots
 * must not outlive the capture.
 */
void capture_free(struct capture *capture);

/* Starts to record these processes, an array of pid_t, and their children; or those of the cgroups. Once
 * only. */
bool capture_attach(struct capture *capture, const GArray *pids, GError **error);

/* Looks at once for an interpreter in the named processes. */
void capture_discover_python(struct capture *capture);

/* Looks through the cgroups, surveys the pages and checks the cost, when they are due. To be called a few
 * times a second. */
void capture_poll(struct capture *capture);

/* They also ring when the status may have changed. */
struct message_queue *capture_notices(const struct capture *capture);

struct job_status capture_status(struct capture *capture);
/* Whether it is too early for the gate in a named process. */
bool capture_awaits_interpreter(struct capture *capture);
GError *capture_take_error(struct capture *capture);
struct job_stats capture_job_stats(struct capture *capture);
struct slowdown capture_slowdown(const struct capture *capture);

/* Quick, and up to a second old. */
struct totals capture_totals(struct capture *capture);
double capture_seconds(const struct capture *capture);

/* An array of struct tree_node: all the processes of the job that still run. */
GArray *capture_processes(struct capture *capture);

/* For each pid, an array of the struct sampled_block that are live now. */
GHashTable *capture_sampled_blocks(struct capture *capture);

enum snapshot_reason {
    SNAPSHOT_PREVIEW, /* it starts no survey, and changes nothing for the next snapshot */
    SNAPSHOT_INTERVAL,
    SNAPSHOT_LAST, /* recording stops, and the probes begin to come out */
};

/* Unless it is a glance, processes that were OOM-killed are in it for the last time. */
struct snapshot *capture_snapshot(struct capture *capture, enum snapshot_reason reason);

bool capture_wants_gc(struct capture *capture);

/* Drops the stacks and frames that are of no more use. No snapshot may be left, and other users mark theirs.
 */
void capture_gc(struct capture *capture, struct marks *marks);
