/* Who the job's processes are, and which of them the kernel has killed for lack of memory. */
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
    const char *root;                    /* as its entries have it; empty where they have none */
    const char *name, *host, *container; /* the last is empty outside one */
    int64_t pid, rank;
    int64_t resident_bytes; /* the kernel's figure, at the last survey */
    struct memory_limit limit;
};

extern const struct schema_field process_schema[];

#define KILL_LINES_MAX 5

struct held_line {
    struct line_key key;
    int64_t bytes;
};

/* All but the count is about the last kill. */
struct oom_kill {
    int64_t count, time_us;
    struct process_info victim;
    int64_t held_bytes;                     /* of what it had gained since the attach */
    struct held_line lines[KILL_LINES_MAX]; /* the largest first; 0 bytes past the last */
};

extern const struct schema_field oom_kill_schema[];

static inline int kill_line_count(const struct oom_kill *kill)
{
    int count = 0;
    while (count < KILL_LINES_MAX && kill->lines[count].bytes)
        count++;
    return count;
}
