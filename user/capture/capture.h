/*
 * A capture records the memory of one job. It loads BPF, and drives the collector, the page poller, the
 * slowdown budget and the discovery of processes in cgroups. Only the main thread calls these functions.
 */
#pragma once

#include "capture/budget.h"

struct capture_settings {
    struct bpf_settings bpf;
    double max_slowdown; /* a ratio; 0 for no limit */
    bool merges_workers; /* workers of one name share one top frame */
    bool is_continuous;  /* snapshots are taken at an interval */
    GPtrArray *cgroups;  /* paths; if there are any, no process is named */
};

struct capture;

/* Loads the BPF programs, and touches no process yet. Returns NULL and sets `error` on failure. */
struct capture *capture_new(struct capture_settings settings, GError **error);

/*
 * Removes the probes and the shims, and waits until they are out, which can take seconds on an old kernel.
 * Free the capture's snapshots first.
 */
void capture_free(struct capture *capture);

/*
 * Starts to record the processes in `pids`, an array of pid_t, and their descendants; or else the processes
 * of the cgroups. Call it once. Returns false and sets `error` if a named process cannot be profiled.
 */
bool capture_attach(struct capture *capture, const GArray *pids, GError **error);

/* Looks for an interpreter in the named processes at once, and attaches to it before it returns. */
void capture_discover_python(struct capture *capture);

/* Lists the cgroups, polls the pages and resources, and checks the overhead, each when it is due. Call it a
 * few times a second.
 */
void capture_poll(struct capture *capture);

/* Polls the pages even if the last poll was a moment ago, for a snapshot that the user has asked for. */
void capture_poll_pages_now(struct capture *capture);

/* Returns the capture's message queue. Its fd also becomes readable when capture_status() may have changed.
 */
struct message_queue *capture_messages(const struct capture *capture);

struct job_status capture_status(struct capture *capture);
struct job_stats capture_job_stats(struct capture *capture);
struct slowdown capture_slowdown(const struct capture *capture);

/* Returns whether --inject must still wait for the interpreter of a named process to start. */
bool capture_awaits_interpreter(struct capture *capture);

/* Returns the error that ends the run, which the caller owns; NULL if there is none. */
GError *capture_take_error(struct capture *capture);

/* Returns the totals without taking a snapshot. They can be a second old. */
struct totals capture_totals(struct capture *capture);

/* Returns the time since the recording started. */
double capture_seconds(const struct capture *capture);

/* Returns a new array of struct tree_node: all the processes of the job that still run. */
GArray *capture_processes(struct capture *capture);

/* Returns a new table that maps each Python process's pid to an array of its live struct sampled_block. */
GHashTable *capture_sampled_blocks(struct capture *capture);

/* Returns the collector, which the capture owns. */
struct collector *capture_collector(const struct capture *capture);

/* Returns a new snapshot, which the caller owns; never NULL. A preview does not poll the pages first. The
 * capture cannot be polled after the last snapshot. */
struct snapshot *capture_snapshot(struct capture *capture, enum snapshot_reason reason);

/* Returns whether capture_gc() is due. */
bool capture_wants_gc(struct capture *capture);

/* Frees the stacks and frames that are no longer used. No snapshot of this capture may exist, and the caller
 * marks the frames that it keeps elsewhere. */
void capture_gc(struct capture *capture, struct marks *marks);
