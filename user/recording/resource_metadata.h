/*
 * Writes and reads the part of a recording's metadata that has the resources, the limits on counts and the
 * cgroups' accounts. Any thread may call these functions.
 */
#pragma once

#include "base/json.h"
#include "profile/snapshot.h"

void resource_metadata_write(json_object *metadata, const struct snapshot *snapshot);

/* Returns false if that part is invalid. A recording may lack it. */
bool resource_metadata_read(json_object *metadata, struct snapshot *snapshot);
