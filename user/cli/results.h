/*
 * Produces the results of a profiling run. It takes each snapshot from the capture, adds what the scans
 * have found, hands the snapshot to the output, and prints the notes that go with it.
 * profile_command decides when. Only the main thread calls this module.
 */
#pragma once

#include "capture/lifecycle.h"
#include "cli/live_view.h"
#include "cli/output.h"

struct results;

/* Returns an object that the caller owns. It borrows all the arguments. `view` is NULL except for `top`. */
struct results *results_new(const struct options *options, struct capture *capture, struct output *output,
                            struct live_view *view);

/* Cancels any running scan and frees the object, which may be NULL. Call it before capture_free(). */
void results_free(struct results *results);

/* Starts the first scan, if the job is to be scanned. Call it once, when the profiler has attached. */
void results_start(struct results *results);

/*
 * Drives the scans, writes the snapshot that was waiting for one if it has finished, and frees unused stacks
 * when that is due. Call it a few times a second.
 */
void results_poll(struct results *results);

/* Updates the status line with the running totals, or with the progress of a scan. */
void results_show_status(struct results *results);

/* Returns a snapshot for the HTTP server, which does not affect later snapshots. The caller owns it. */
struct snapshot *results_preview(struct results *results);

/*
 * Writes a routine snapshot. If the view is holders, it starts a scan instead, and with -i results_poll()
 * writes the snapshot when the scan has finished.
 */
void results_on_interval(struct results *results);

/* Writes a snapshot for SIGUSR1, or tells the user why it cannot. */
void results_on_request(struct results *results);

/* Reports an OOM kill, and writes a snapshot of it if the output can take one before the last. */
void results_on_oom_kill(struct results *results);

/* Returns the exit status that --fail-on-leak and --fail-above give. Call it after results_write_last(). */
int results_check_status(const struct results *results);

/* Why a run has ended. If none is set, its duration has passed. */
struct run_ending {
    bool was_stopped; /* by a signal */
    bool target_has_ended;
    bool has_failed;
};

/*
 * Stops the recording, queues the last snapshot for writing, and prints the closing notes. If the user has
 * not seen a summary and the result has a reader, it returns one to print in case the write fails; otherwise
 * it returns NULL. The caller owns that summary.
 */
GBytes *results_write_last(struct results *results, struct lifecycle *lifecycle, struct run_ending ending);
