/*
 * The attach thread attaches to new processes, looks at the libraries that they load, and checks their
 * probes. This work can take seconds, so it runs beside the event thread, and mostly without the collect
 * lock.
 *
 * Only the main thread calls these functions, and it must not hold the collect lock.
 */
#pragma once

#include "collect/job.h"

struct attach_thread;

/* Never returns NULL. The job must outlive the result. No thread runs until attach_thread_start(). */
struct attach_thread *attach_thread_new(struct job *job);
/* Stops the thread, after the attach that it is in the middle of. */
void attach_thread_free(struct attach_thread *attacher);

void attach_thread_start(struct attach_thread *attacher);

/* Does the work that is due on the calling thread, and tries the named processes again even if their next try
 * is not due. It returns when that is done. */
void attach_thread_run_now(struct attach_thread *attacher);
