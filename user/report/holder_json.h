/* The part of the JSON report that describes a heap scan. */
#pragma once

#include "base/json.h"
#include "profile/snapshot.h"

/*
 * Adds "scan", "holders" and "other_holders_bytes" to the report. The snapshot must have holders. Any thread
 * may call it.
 */
void json_add_scan(json_object *report, const struct snapshot *snapshot);
