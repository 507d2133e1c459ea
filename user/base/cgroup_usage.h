/* One reading of a memory cgroup's own account. proc/cgroup_stat makes it. */
#pragma once

#include <stdint.h>

enum cgroup_part {
    PART_ANONYMOUS,
    PART_SHARED,  /* tmpfs files and all other shared memory */
    PART_SOCKETS, /* the buffers of TCP and UDP */
    PART_KERNEL_STACKS,
    PART_PAGE_TABLES,
    PART_SLAB,         /* only what the kernel cannot reclaim */
    PART_OTHER_KERNEL, /* such as the buffers of Unix sockets and pipes; in v1, all of the kernel's memory */
    PART_LOCKED,       /* which is also anonymous, shared or a file's */
    PART_PAGE_CACHE,
    PART_RECLAIMABLE_SLAB,
    PART_UNRECLAIMABLE, /* the total of what cannot be reclaimed */
    CGROUP_PARTS
};

#define PART_IS_UNKNOWN (-1)

struct cgroup_usage {
    int64_t id, version; /* as in struct memory_limit */
    int64_t limit_bytes; /* 0 if it has no limit */
    int64_t bytes[CGROUP_PARTS];
};
