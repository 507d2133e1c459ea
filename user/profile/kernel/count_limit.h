/* The limits other than memory that a job can reach first. Any thread may read them. */
#pragma once

#include "profile/schema.h"

enum count_kind {
    COUNT_DESCRIPTORS, /* of one process */
    COUNT_MAPPINGS,    /* of one process */
    COUNT_TASKS,       /* threads and processes */
    COUNT_TMPFS_BYTES, /* of one file system that the job fills, such as /dev/shm */
    COUNT_KINDS
};

/* Frozen keys; see keys.c. */
extern const char *const count_kind_keys[COUNT_KINDS];

/* A snapshot has one of each kind: the one that will be reached first, or else the fullest. */
struct count_limit {
    const char *mount_point;         /* of a tmpfs; otherwise "" */
    int64_t pid;                     /* of the process that it applies to, or 0 */
    int64_t used, most;              /* `most` is 0 if no limit of this kind is known */
    double per_second, seconds_left; /* 0 unless the job's own part rises steadily */
};

extern const struct schema_field count_limit_schema[];

/* Returns whether so much of a limit is in use that growth has to stop. */
static inline bool is_at_limit(int64_t used, int64_t most)
{
    return most > 0 && (double)used >= 0.95 * (double)most;
}

/* Returns whether `a` matters more than `b`. */
bool count_limit_is_nearer(const struct count_limit *a, const struct count_limit *b);
