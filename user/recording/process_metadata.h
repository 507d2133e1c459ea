/*
 * The part of a recording's metadata that holds the job's processes and its last OOM kill. metadata.h
 * explains `ids` and `frames`. Any thread may call these functions.
 */
#pragma once

#include "base/json.h"
#include "profile/snapshot.h"

/* Adds "process_list" to `metadata`, and "oom_kill" if there was a kill. */
void process_metadata_write(json_object *metadata, const struct snapshot *snapshot, GHashTable *ids);

/* Reads them into the snapshot. Returns false if they are damaged, or if the list is missing. */
bool process_metadata_read(json_object *metadata, const GPtrArray *frames, struct snapshot *snapshot);
