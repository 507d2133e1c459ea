/*
 * Identifies a process within a distributed job, by its host name, container id and rank. Any thread may call
 * these functions.
 */
#pragma once

#include "proc/process.h"

/*
 * Returns $PYHEAPBPF_HOST if it is set and not empty, or else the machine's host name. The caller must not
 * free it.
 */
const char *host_name(void);

/*
 * Returns the 12-digit container id, as `docker ps` shows it, from the text of a /proc/PID/cgroup. The result
 * is empty if the text has no such id. The caller frees it.
 */
char *container_id_of(const char *cgroups);

/*
 * Returns the value of RANK, which torchrun sets, in the environment that the process started with. Returns
 * -1 if there is none.
 */
int64_t process_rank(const struct process *process);
