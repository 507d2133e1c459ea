/* What a recording's comment has of the GPUs besides their lines. Frames are numbered as in comment.h. */
#pragma once

#include "base/json.h"
#include "profile/snapshot.h"

void gpu_metadata_write(json_object *object, const struct gpu_stats *stats, GHashTable *ids);

/* Returns false if it is damaged. */
bool gpu_metadata_read(json_object *object, const GPtrArray *frames, struct snapshot *gpu);
