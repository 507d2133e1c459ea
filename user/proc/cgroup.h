/*
 * Finds a cgroup that the user has named, and lists its processes. It works with cgroup v1 and v2. Any thread
 * may call these functions.
 */
#pragma once

#include "base/error.h"

/*
 * Returns the absolute path of a cgroup's directory, which the caller frees. `path` is that directory,
 * the cgroup's name as /proc/PID/cgroup and systemctl show it, or a container's name or id. Returns NULL and
 * sets `error` if there is no such cgroup.
 */
char *cgroup_find(const char *path, GError **error);

/*
 * Appends the processes of the cgroup, and of all cgroups below it, to `pids`, an array of pid_t. A process
 * outside the profiler's PID namespace may be listed as 0. Returns false if the cgroup does not exist.
 */
bool cgroup_list(const char *directory, GArray *pids);
