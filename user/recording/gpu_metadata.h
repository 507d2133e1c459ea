/*
 * The part of a recording's metadata that holds struct gpu_stats. metadata.h explains `ids` and `frames`. Any
 * thread may call these functions.
 */
#pragma once

#include "base/json.h"
#include "profile/snapshot.h"

/* Adds the devices that are in use and the last out-of-memory error to `object`. */
void gpu_metadata_write(json_object *object, const struct gpu_stats *stats, GHashTable *ids);

/* Reads them into gpu->gpu_stats. Returns false if they are damaged. */
bool gpu_metadata_read(json_object *object, const GPtrArray *frames, struct snapshot *gpu);
