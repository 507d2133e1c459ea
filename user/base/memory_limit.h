/* The limit on memory that a process would meet first. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

struct memory_limit {
    int64_t bytes;          /* 0 if none is known */
    int64_t headroom_bytes; /* free, or reclaimable */
    int64_t cgroup_version; /* 0 if it is the machine's memory */
    int64_t cgroup_id;      /* the inode of its directory */
};

/* The process is in a memory cgroup that no mount shows to the profiler. */
static inline bool limit_is_unreadable(struct memory_limit limit)
{
    return limit.cgroup_version && !limit.bytes;
}
