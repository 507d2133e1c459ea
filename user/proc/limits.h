/*
 * Finds how much more memory a process can use. In both functions, `cgroups` is the text of the process's
 * /proc/PID/cgroup. Any thread may call them. Each call reads several files of /proc and of the cgroups.
 */
#pragma once

#include <sys/types.h>

#include "base/memory_limit.h"

/*
 * Returns the limit with the least headroom, among the machine's memory and the limits of the process's
 * cgroup and its ancestors. Swap is not counted. If the cgroup's files cannot be found, limit_is_unreadable()
 * is true of the result. Do not call it under the collect lock.
 */
struct memory_limit nearest_memory_limit(pid_t pid, const char *cgroups);

/*
 * Returns how many more bytes the process can use before the OOM killer acts, including the swap that is open
 * to it. Limits that cannot be read are ignored, and the result is INT64_MAX if none can be read.
 */
int64_t bytes_until_oom(pid_t pid, const char *cgroups);
