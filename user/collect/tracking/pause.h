/*
 * Takes a process's allocator probes out and puts them back, as its `tracking` field asks.
 *
 * The caller holds the attach lock and the collect lock, and has pinned the process with job_pin(). The
 * functions release the collect lock for their slow steps.
 */
#pragma once

#include "collect/job.h"

/* Returns when pause_follow_request() has work to do, or G_MAXINT64. It needs only the collect lock. */
gint64 pause_due_us(const struct job_process *proc);

/* Takes the next step toward the state that is asked for. A failure to put the probes back becomes a warning.
 */
void pause_follow_request(struct job *job, struct job_process *proc);
