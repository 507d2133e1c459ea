/* How much more memory a process can take. `cgroups` is the text of its /proc/PID/cgroup. For any thread. */
#pragma once

#include <sys/types.h>

#include "base/memory_limit.h"

/* Of the machine's memory and the limits of its cgroups, the nearest. */
struct memory_limit nearest_memory_limit(pid_t pid, const char *cgroups);

/* What it can take before the OOM killer acts. That includes swap, and leaves out limits that cannot be read.
 */
int64_t bytes_until_oom(pid_t pid, const char *cgroups);
