/*
 * Keeps the timelines of the job's memory cgroups. Only the main thread calls these functions, and not under
 * the collect lock.
 */
#pragma once

#include "profile/snapshot.h"

/* A running process of the job. */
struct cgroup_member {
    pid_t pid;
    char *cgroups;     /* the text of its /proc/PID/cgroup */
    int64_t own_bytes; /* its share of what the job has that cannot be reclaimed */
};

struct cgroup_tracker;

/* Never returns NULL. */
struct cgroup_tracker *cgroup_tracker_new(void);
void cgroup_tracker_free(struct cgroup_tracker *tracker);

/*
 * Reads the cgroups of `members`, an array of struct cgroup_member, and forgets all others. `tasks` is an
 * array of struct task_record. Returns the cgroups' shared memory, or the machine's if a process is in no
 * cgroup that can be read.
 */
int64_t cgroup_tracker_poll(struct cgroup_tracker *tracker, const GArray *members, const GArray *tasks,
                            int64_t ms);

/* Sets the snapshot's `cgroups`. */
void cgroup_tracker_export(const struct cgroup_tracker *tracker, struct snapshot *snapshot);
