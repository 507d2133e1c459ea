/* Whether there is anything to attach to, found out by reading alone. */
#pragma once

#include "probe/attach_plan.h"

/* The process, or else a descendant, that is Python. One that has just started is given a moment. */
struct process *find_python(struct module_finder *finder, pid_t pid, bool with_children, GError **error);

/* The same, and it waits a moment for another profiler to let go. */
bool check_runs_python(pid_t pid, bool with_children, bool only_reads, GError **error);

/* Of an array of pid_t. */
bool any_main_thread_has_exited(const GArray *pids);
