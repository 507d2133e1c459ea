/*
 * Keeps a process's sleeping threads from running any of its code, without stopping them for a halt. Each is
 * left in its system call, traced so that it stops if that call returns. To stop and release a thread takes
 * some tens of microseconds, and with thousands of them a halt would otherwise last a sixth of a second.
 *
 * Only the thread that traces may call this. The kernel releases the sleepers when that thread ends.
 */
#pragma once

#include "arch/machine.h"

struct sleeping_threads {
    GHashTable *tids;
    GArray *resume_points; /* of struct resume_point; they cannot change while the threads are held */
};

/*
 * Adds the threads in the array of pid_t that are asleep, a few at a time, and leaves the others untraced.
 * Returns false if a thread does not respond; the calling thread must then end, to release it.
 */
bool sleeping_threads_hold(struct sleeping_threads *sleepers, const struct process *process,
                           const GArray *tids);

/* Of a thread that this process traces. */
bool tracee_has_exited(pid_t tid);
