/*
 * Finds the directories of a process's memory cgroup, even if the profiler is in a different cgroup
 * namespace. Any thread may call these functions.
 */
#pragma once

#include <sys/types.h>

#include "base/cleanup.h"

struct memory_cgroup {
    int version;       /* 1 or 2, or 0 if no cgroup can limit the process's memory */
    GStrv directories; /* the process's cgroup, then its ancestors; empty if no mount shows them */
};

/*
 * Returns the memory cgroup of a process, which the caller owns; never NULL. `cgroups` is the text of the
 * process's /proc/PID/cgroup. Results are cached by that text, so only the first call searches the mounts.
 * memory_cgroup_free() accepts NULL.
 */
struct memory_cgroup *memory_cgroup_find(pid_t pid, const char *cgroups);
void memory_cgroup_free(struct memory_cgroup *cgroup);
DEFINE_SCOPED(memory_cgroup)

/* Returns the `directories` for the pids controller, which has its own hierarchy in v1. The caller frees
 * them. */
GStrv pids_cgroup_directories(pid_t pid, const char *cgroups);
