/* What stderr says about a profile, so that no result is silently partial or empty. */
#pragma once

#include "capture/capture.h"
#include "capture/scanner.h"

void note_status(const struct totals *totals, struct slowdown slowdown, double seconds);
void note_breakdown(const struct snapshot *snapshot);
void note_processes(const struct job_stats *stats);
void note_slowdown(struct slowdown slowdown);

/* Reports each kind of loss whose count has risen above `told`, and updates that. */
void note_losses(const struct totals *totals, struct totals *told);

/* Says nothing unless the count of OOM kills has risen above `told`, which it updates. */
void note_kill(const struct snapshot *snapshot, int64_t *told);

/* Says nothing unless the view is empty. */
void note_why_empty(const struct snapshot *snapshot, enum view view);

/* With `has_summary`, it leaves out what the summary on the same terminal is about to say. */
void note_result(const struct snapshot *snapshot, enum view view, bool has_summary);
void note_native(const struct snapshot *snapshot);

/* Says nothing while the target runs. The peak that it points to is the GPUs', if they were watched. */
void note_ending(const struct snapshot *snapshot, enum view view, enum image_state state);

/* As the status line, or as a line that stays. */
void note_scan_progress(struct scanner_status status, bool is_status);

/* What the summary of the GPUs, or of a scan, would have said first and last. */
void note_gpus(const struct snapshot *snapshot, enum view view);
void note_holders(const struct snapshot *snapshot);
