/* The accumulation points in a recording's metadata. Any thread may call these functions. */
#pragma once

#include "base/json.h"
#include "profile/snapshot.h"

/* Adds the key "accumulations", unless the snapshot has none. */
void accumulation_metadata_write(json_object *metadata, const struct snapshot *snapshot);

/* Reads that key, if it is there. Returns false if it is invalid. */
bool accumulation_metadata_read(json_object *metadata, struct snapshot *snapshot);
