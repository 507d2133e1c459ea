/*
 * Attaches probes to one process of the job, and keeps them in working order.
 *
 * The caller of every function here holds the attach lock and the collect lock, and has pinned the process
 * with job_pin(). The functions release the collect lock for their slow steps, so the process may have ended
 * by the time that they return.
 */
#pragma once

#include "collect/job.h"

/*
 * Tries to attach, and reports the outcome to the job and to the user. If the process is not Python yet, it
 * sets `attach_us` to the time of the next try.
 */
void job_probes_attach(struct job *job, struct job_process *proc);

/* Returns when job_probes_refresh_libraries() is due, or G_MAXINT64 if no library has come or gone. */
gint64 job_probes_libraries_due_us(const struct job_process *proc);

/* Probes a newly loaded torch, and updates the process's code map. A failure becomes a warning. */
void job_probes_refresh_libraries(struct job *job, struct job_process *proc);

/* Tells the process's shim, if it has one, that sampling has been thinned. */
void job_probes_thin(struct job *job, struct job_process *proc);

/* Repairs links that ended with a thread, and warns if the shim or torch has stopped reporting. Call it about
 * once a second. */
void job_probes_check(struct job *job, struct job_process *proc);
