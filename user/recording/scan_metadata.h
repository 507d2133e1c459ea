/*
 * The part of a recording's metadata that holds a heap scan. The scan's reference paths are not here: they
 * are pprof samples. Any thread may call these functions.
 */
#pragma once

#include "base/json.h"
#include "profile/snapshot.h"

/* Adds the scan's statistics and its listed_holders() to `scan`. */
void scan_metadata_write(json_object *scan, const struct holders *holders);

/* Reads them into snapshot->holders, which must have no holders yet. Returns false if they are damaged. */
bool scan_metadata_read(json_object *scan, struct snapshot *snapshot);
