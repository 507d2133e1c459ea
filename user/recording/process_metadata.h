/* The job's processes and its last OOM kill, in a recording's comment. */
#pragma once

#include "base/json.h"
#include "profile/snapshot.h"

/* `ids` gives each frame's location. */
void process_metadata_write(json_object *metadata, const struct snapshot *snapshot, GHashTable *ids);

/* `frames` are the locations in order. Returns false if it is damaged. */
bool process_metadata_read(json_object *metadata, const GPtrArray *frames, struct snapshot *snapshot);
