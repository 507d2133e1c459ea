/*
 * Reads what a process's cgroups count. In both functions, `cgroups` is the text of its /proc/PID/cgroup. Any
 * thread may call them, but not under the collect lock.
 */
#pragma once

#include <sys/types.h>

#include "base/cgroup_usage.h"

/*
 * Reads the cgroup whose memory limit the process is nearest to, or its own if no limit is nearer than the
 * machine's. Returns that cgroup's directory, which the caller frees, or NULL if none can be read.
 */
char *cgroup_read_usage(pid_t pid, const char *cgroups, struct cgroup_usage *usage);

struct task_limit {
    int64_t used, most;
};

/* Returns the limit on threads and processes that has the least room: a cgroup's pids.max, or the machine's.
 */
struct task_limit nearest_task_limit(pid_t pid, const char *cgroups);
