/* The processes of a job, as /proc shows them. */
#pragma once

#include "proc/process.h"

struct tree_node {
    pid_t pid;
    pid_t parent; /* its nearest ancestor in the same list, or 0 */
};

/* For process_offspring: the forks on this machine that have lost their parents. It reads a file of every
 * process. */
GArray *process_tree_orphans(void);

/* An array of pid_t: its children, and those of the orphans that descend from it. `orphans` may be NULL. */
GArray *process_offspring(const struct process *process, const GArray *orphans);

/* An array of struct tree_node for the array of pid_t, with all descendants if those are wanted. */
GArray *process_tree_list(const GArray *pids, bool with_descendants);
