/* The job's processes and its last OOM kill, in a recording's comment. */
#pragma once

#include "base/json.h"
#include "profile/snapshot.h"

/* `ids` gives each frame's location. */
void process_comment_write(json_object *comment, const struct snapshot *snapshot, GHashTable *ids);

/* `frames` are the locations in order. Returns false if it is damaged. */
bool process_comment_read(json_object *comment, const GPtrArray *frames, struct snapshot *snapshot);
