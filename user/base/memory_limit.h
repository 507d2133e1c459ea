/*
 * Describes the memory limit that a process would reach first: that of a cgroup, or the machine's memory.
 * proc/limits finds it.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>

struct memory_limit {
    int64_t bytes;          /* the limit, or 0 if it is not known */
    int64_t headroom_bytes; /* memory under the limit that is free or reclaimable */
    int64_t cgroup_version; /* 1 or 2, or 0 if the limit is the machine's memory */
    int64_t cgroup_id;      /* the low 32 bits of the inode number of the cgroup's directory */
};

/* Returns whether the process is in a memory cgroup whose files the profiler cannot find in any mount. */
static inline bool limit_is_unreadable(struct memory_limit limit)
{
    return limit.cgroup_version && !limit.bytes;
}
