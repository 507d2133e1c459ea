/*
 * Follows what the kernel keeps for the job. Events tell it which line created each thread, process,
 * descriptor and tmpfs file, and polls tell it which of them still exist. The caller holds the collect lock.
 */
#pragma once

#include "resources/tmpfs_files.h"

/* One poll. The arrays are those of probe/inventory.h. */
struct inventory {
    int64_t ms;          /* since the attach */
    uint64_t started_ns; /* on the monotonic clock */
    GArray *tasks, *descriptors, *files;
    int64_t shared_bytes; /* as for groups_end_poll() */
};

struct resource_tracker {
    struct groups *groups;
    struct tmpfs_files *files;
    GHashTable *origins;        /* by the kernel's address of a task or an open file */
    GHashTable *group_by_child; /* by pid, as of the last poll */
    uint64_t polls, losses;
};

/* Never returns NULL. */
struct resource_tracker *resource_tracker_new(void);
void resource_tracker_free(struct resource_tracker *tracker);

/* These apply an event of the process `pid`. `frame` is the line that its stack is blamed on. */
void resource_tracker_on_created(struct resource_tracker *tracker, const struct creation_event *event,
                                 const struct frame *frame, pid_t pid);
void resource_tracker_on_filled(struct resource_tracker *tracker, const struct tmpfs_event *event,
                                const struct frame *frame, pid_t pid);

/* Applies a poll. Apply all the events up to its end first. */
void resource_tracker_apply(struct resource_tracker *tracker, const struct inventory *inventory);

/* Forgets the lines of the files that no poll has seen. Call it when BPF stops reporting new descriptors. */
void resource_tracker_forget_unseen(struct resource_tracker *tracker);

/* Marks the frames that it refers to. */
void resource_tracker_mark(const struct resource_tracker *tracker, struct marks *marks);
