/* Takes the gate out of processes, and out of their descendants, which have it if they were forked. */
#pragma once

#include "elf/modules.h"

struct detach_request {
    struct module_finder *finder;
    bool with_descendants;
    bool passes_over_others; /* a process that another profiler has is no failure */
    unsigned removed;
    GPtrArray *failures; /* sentences */
};

/* `pids` is an array of pid_t. Those that have ended are passed over. */
void detach_processes(struct detach_request *request, const GArray *pids);
