/*
 * Reads the recordings that the user names on the command line. These functions block on the file system, and
 * any thread may call them.
 */
#pragma once

#include "recording/recording.h"

/*
 * Returns the newest snapshot of each run that is found at `paths`, which are files or directories. The
 * caller frees the array, which owns the snapshots. Their stacks are added to `stacks`.
 *
 * A bad file inside a directory is skipped with a warning. Returns NULL and sets `error` if any path gives no
 * snapshot.
 */
GPtrArray *recordings_load(const GPtrArray *paths, struct stack_table *stacks, GError **error);

/*
 * Returns false and sets `error` if writing to `output` would destroy one of the recordings at `paths`.
 * `output` is NULL for stdout.
 */
bool recordings_check_not_output(const GPtrArray *paths, const char *output, GError **error);
