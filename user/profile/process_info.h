/* The identity of each of the job's processes, and the last one that the kernel's OOM killer ended. */
#pragma once

#include "base/memory_limit.h"
#include "profile/finding.h"

#define NO_RANK (-1)

/* The schema rows for the member `limit` of `struct owner`. */
/* clang-format off */
#define LIMIT_FIELDS(owner) \
    FIELD(owner, limit.bytes, "limit_bytes", "limit.bytes"), \
    FIELD(owner, limit.headroom_bytes, "headroom_bytes", "limit.headroom_bytes"), \
    FIELD(owner, limit.cgroup_version, "cgroup_version", NULL), \
    FIELD(owner, limit.cgroup_id, "cgroup_id", NULL)
/* clang-format on */

struct process_info {
    const char *root; /* the process label of its entries; "" if they have none */
    const char *name, *host;
    const char *container; /* the container's id; "" outside a container */
    int64_t pid;
    int64_t rank;           /* in a distributed job; otherwise NO_RANK */
    int64_t resident_bytes; /* its memory use at the last page poll */
    struct memory_limit limit;
    int64_t resource_id; /* of the struct resource of child processes that it belongs to, or 0 */
};

extern const struct schema_field process_schema[];

#define KILL_LINES_MAX 5

/* A line, and the bytes that it held in a process that was killed. */
struct held_line {
    struct line_key key;
    int64_t bytes;
};

/* Every member but `count` describes the last kill, and means nothing if `count` is 0. */
struct oom_kill {
    int64_t count, time_us;
    struct process_info victim;
    int64_t held_bytes;                     /* what the victim had gained since the attach and still held */
    struct held_line lines[KILL_LINES_MAX]; /* the largest first; unused ones have 0 bytes */
};

extern const struct schema_field oom_kill_schema[];

/* Returns how many of kill->lines are in use. Any thread may call it. */
static inline int kill_line_count(const struct oom_kill *kill)
{
    int count = 0;
    while (count < KILL_LINES_MAX && kill->lines[count].bytes)
        count++;
    return count;
}
