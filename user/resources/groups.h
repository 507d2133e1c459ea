/*
 * Keeps the count and size over time of each group of resources. A group has one kind, one type and one
 * creating line. What was created before the attach, or unseen, is in a group without a line. The caller
 * holds the collect lock.
 */
#pragma once

#include "profile/snapshot.h"
#include "resource_records.h"

struct group_key {
    enum resource_kind kind;
    uint32_t type;             /* an enum descriptor_type, or the device of a tmpfs, or 0 */
    const struct frame *frame; /* NULL if the line is not known */
};

/* What one thread or process costs. */
struct task_cost {
    double pages_bytes;  /* in the job's mappings */
    double kernel_bytes; /* in none of them */
};

struct group {
    struct group_key key;
    char *name;        /* as in struct resource; may be NULL */
    unsigned files;    /* the tmpfs files that point to it */
    char *mount_point; /* of those files, or NULL */

    /* As of the last poll. */
    int64_t count, bytes, mapped_bytes, ended_count;
    pid_t pid;           /* the process that has the most of it */
    GHashTable *shares;  /* what each process has */
    GArray *descriptors; /* of struct descriptor_record */
    GArray *tasks;       /* of struct task_record */

    struct task_cost cost; /* the mean of the members that have been measured */
    unsigned measured;

    /* Series of the totals, and of the most that one process has. */
    GArray *counts, *sizes, *top_counts, *top_sizes;
};

struct groups;

/* Never returns NULL. */
struct groups *groups_new(void);
void groups_free(struct groups *groups);

/* Returns the array of all struct group, which `groups` owns. */
const GPtrArray *groups_all(const struct groups *groups);

/*
 * Returns the group, and adds it if it is new. If there are too many, it returns the one without a line. The
 * result is valid until groups_end_poll(), and for as long as it has `files`.
 */
struct group *groups_find(struct groups *groups, struct group_key key);

/* Empties every group. group_add() then counts each member, and groups_end_poll() extends the series. */
void groups_begin_poll(struct groups *groups);
void group_add(struct group *group, pid_t pid, int64_t bytes);
/* `shared_bytes` is all the shared memory around the job, whether or not it is in a group. */
void groups_end_poll(struct groups *groups, int64_t ms, int64_t shared_bytes);

/* Adds a measured member to the mean cost. */
void group_note_cost(struct group *group, struct task_cost cost);

/* Returns the id that the group's struct resource has. */
int64_t group_id(const struct group *group);

/*
 * Describes a group without its `program`, its `rank` and the source of its line. The caller owns its arrays,
 * and its texts are borrowed. The verdict is VERDICT_NONE if the group only replaces older resources, or only
 * grows because the job has more processes. In a job that is at a limit, growth counts even if it has
 * stopped.
 */
struct resource group_describe(const struct groups *groups, const struct group *group, bool is_at_limit);
