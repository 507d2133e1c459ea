/* Finds the directories of a process's memory cgroup, whichever cgroup namespace this process is in. */
#pragma once

#include <sys/types.h>

#include "base/cleanup.h"

struct memory_cgroup {
    int version;       /* 1 or 2; 0 if no cgroup can limit the process's memory */
    GStrv directories; /* the process's own, then those above it; empty if no mount shows them */
};

/* `cgroups` is the text of the process's /proc/PID/cgroup. Never NULL. Any thread may call it. */
struct memory_cgroup *memory_cgroup_find(pid_t pid, const char *cgroups);
void memory_cgroup_free(struct memory_cgroup *cgroup);
DEFINE_SCOPED(memory_cgroup)
