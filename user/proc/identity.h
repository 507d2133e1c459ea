/* Where a process stands in a fleet: its host, its container and its rank. */
#pragma once

#include "proc/process.h"

/* PYHEAPBPF_HOST, or else the machine's name. */
const char *host_name(void);

/* The short id that a runtime has put into a /proc/PID/cgroup, as `docker ps` shows it. Empty if there is
 * none. */
char *container_of(const char *cgroups);

/* RANK in the environment that it started with. Negative if there is none. */
int64_t process_rank(const struct process *process);
