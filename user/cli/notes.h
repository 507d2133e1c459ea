/*
 * The notes and warnings about a profile that go to stderr, so that no result is incomplete or empty without
 * the user being told. Only the main thread calls this module. No function keeps its arguments.
 */
#pragma once

#include "capture/capture.h"
#include "capture/scanner.h"

/* Updates the status line on a terminal. `seconds` is the time since the attach. `scan` is all zeros unless
 * one is running. */
void note_status(const struct totals *totals, struct slowdown slowdown, double seconds,
                 struct scanner_status scan);

/* With -v, prints the change in total memory use, with all the terms that add up to it. */
void note_breakdown(const struct snapshot *snapshot);

/* With -v, prints how many processes started and ended, if the job has had more than one. */
void note_processes(const struct job_stats *stats);

/* With -v, prints the estimated slowdown. It always warns if allocation tracking was turned off. */
void note_slowdown(struct slowdown slowdown);

/* Says how much of the time allocations were tracked, unless it was all of it. */
void note_pauses(const struct snapshot *snapshot);

/* Warns of each kind of loss whose count is higher than in `reported`, and then updates `reported`. */
void note_losses(const struct totals *totals, struct totals *reported);

/*
 * Warns of the last OOM kill if the number of kills is higher than `reported`, and then updates `reported`.
 */
void note_kill(const struct snapshot *snapshot, int64_t *reported);

/* If the view has no bytes, prints the likely reason. */
void note_why_empty(const struct snapshot *snapshot, enum view view);

/*
 * Prints the last lines of a run that shows host memory. With `has_summary`, it leaves out what the summary
 * is about to show on the same terminal.
 */
void note_result(const struct snapshot *snapshot, enum view view, bool has_summary);

/* Prints a note if a notable part of the memory has incomplete native stacks. */
void note_native(const struct snapshot *snapshot);

/*
 * If the target has ended, prints which moment the result shows, and suggests the peak view if that holds far
 * more. If the snapshot has GPU memory, it is the GPU peak that counts.
 */
void note_ending(const struct snapshot *snapshot, enum view view, enum image_state state);

/* Shows a scan's progress: in the status line if `is_status` is set, and otherwise as an ordinary line. */
void note_scan_progress(struct scanner_status status, bool is_status);

/*
 * Prints the GPU headline, each device's totals and the last out-of-memory error, and says why if the view is
 * empty. The snapshot must have GPU memory.
 */
void note_gpus(const struct snapshot *snapshot, enum view view);

/* Prints a scan's headline, its growing holders and its gaps. The snapshot must have holders. */
void note_holders(const struct snapshot *snapshot);
