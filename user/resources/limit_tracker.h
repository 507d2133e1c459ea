/*
 * Follows the counts that have limits, and forecasts when each will reach its own. Only the main thread calls
 * these functions, and not under the collect lock.
 */
#pragma once

#include "resources/tracker.h"

struct limit_tracker;

/* Never returns NULL. */
struct limit_tracker *limit_tracker_new(void);
void limit_tracker_free(struct limit_tracker *tracker);

/* What the job has added to one tmpfs. */
struct filled_mount {
    uint32_t device; /* as the kernel numbers it */
    pid_t pid;       /* a process that sees the mount */
    char *mount_point;
    int64_t bytes;
};

/*
 * Adds a poll. `mounts` is an array of struct filled_mount. `leader` is the job's first process, and
 * `cgroups` the text of its /proc/PID/cgroup. Returns whether any process has more descriptors than it has
 * ever had.
 */
bool limit_tracker_apply(struct limit_tracker *tracker, const struct inventory *inventory,
                         const GArray *mounts, pid_t leader, const char *cgroups);

/* Returns whether any count has reached its limit. */
bool limit_tracker_is_at_limit(const struct limit_tracker *tracker);

/* Sets the snapshot's count_limits. */
void limit_tracker_export(const struct limit_tracker *tracker, struct snapshot *snapshot);
