/*
 * Finds the earlier snapshots of a run among the recordings that the user has named. These functions block on
 * the file system, and any thread may call them.
 */
#pragma once

#include "recording/recording.h"

struct snapshot_file {
    char *path;
    double seconds; /* into the run, by the time in the file's name */
};

/*
 * Returns the files of `last`'s run that are older than it, as an array of struct snapshot_file, oldest
 * first. The caller frees it. `paths` are files and directories, and only files that are named by their time
 * count.
 */
GArray *history_of(const struct snapshot *last, const GPtrArray *paths);

static inline const struct snapshot_file *history_file(const GArray *history, guint index)
{
    return &g_array_index(history, struct snapshot_file, index);
}

/* Returns the snapshot in the file if it can be read and is an original of this run, and otherwise NULL. */
struct snapshot *history_read(const struct snapshot_file *file, const char *run_id,
                              struct stack_table *stacks);
