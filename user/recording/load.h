/* Finds the snapshots that the user's paths stand for. */
#pragma once

#include "recording/recording.h"

/*
 * Pointers to snapshots, one for each run: its newest. `paths` are files or directories. A bad file in a
 * directory gets a warning, and only a path that gives no snapshot is an error.
 */
GPtrArray *recordings_load(const GPtrArray *paths, struct stack_table *stacks, GError **error);

/* Fails if writing to `output`, which is NULL for stdout, would destroy one of the recordings at these paths.
 */
bool recordings_check_not_output(const GPtrArray *paths, const char *output, GError **error);
