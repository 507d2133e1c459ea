/* The part of a recording's comment that is about a scan. Its chains are samples. */
#pragma once

#include "base/json.h"
#include "profile/snapshot.h"

void scan_metadata_write(json_object *scan, const struct holders *holders);

/* Into the snapshot's holders. Returns false if it is damaged. */
bool scan_metadata_read(json_object *scan, struct snapshot *snapshot);
