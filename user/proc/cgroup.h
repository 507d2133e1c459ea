/* The processes of a cgroup, of either version. */
#pragma once

#include "base/error.h"

/* Its directory, from that or from its name as /proc/PID/cgroup and systemctl give it. */
char *cgroup_find(const char *path, GError **error);

/*
 * Appends to an array of pid_t those of it and of all beneath it, with 0 for each that is in another PID
 * namespace. Returns whether it exists.
 */
bool cgroup_list(const char *directory, GArray *pids);
