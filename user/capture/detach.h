/*
 * Removes the shim (the code that --inject installs) from processes and their descendants. A forked child
 * inherits the shim, so it has to be removed there too.
 */
#pragma once

#include "elf/modules.h"

struct detach_request {
    struct module_finder *finder; /* from attach_plan_finder_new() */
    bool with_descendants;
    bool skips_locked;   /* skip a process that another profiler is attached to, and report no failure */
    unsigned removed;    /* incremented for each process that had something to remove */
    GPtrArray *failures; /* the caller's array, which gets a newly allocated message for each failure */
};

/*
 * Removes the shim from each process in `pids`, an array of pid_t. It skips processes that have exited or do
 * not run Python, and carries on after a failure. It pauses each process that has a shim, so it must not be
 * called under the collect lock.
 */
void detach_processes(struct detach_request *request, const GArray *pids);
