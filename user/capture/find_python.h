/*
 * Checks that a process, or one of its descendants, runs Python. It only reads the processes, so it works
 * before BPF is loaded. Any thread may call it, but not under the collect lock, because it parses ELF files
 * and may sleep.
 */
#pragma once

#include "probe/attach_plan.h"

/*
 * Returns process `pid` if it runs Python, or else, if `with_children` is set, its nearest descendant that
 * does. A process that has just started gets up to 0.6 s to load its interpreter. The caller owns the result.
 * Returns NULL and sets `error` if there is none. `finder` comes from attach_plan_finder_new().
 */
struct process *find_python(struct module_finder *finder, pid_t pid, bool with_children, GError **error);

/*
 * Returns whether find_python() finds a process, and sets `error` if not. If another profiler has process
 * `pid`, this waits up to a second for it to detach, and returns true either way. With `only_reads`, it does
 * not wait for profilers that are read-only too.
 */
bool check_runs_python(pid_t pid, bool with_children, bool only_reads, GError **error);

/*
 * Returns whether any process in `pids`, an array of pid_t, is still running after its main thread has
 * exited.
 */
bool any_main_thread_has_exited(const GArray *pids);

/* Returns whether `pids` is one process that has no children and little memory, and so causes few events. */
bool is_one_small_process(const GArray *pids);
