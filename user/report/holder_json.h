/* A scan as the JSON report has it. */
#pragma once

#include "base/json.h"
#include "profile/snapshot.h"

/* Adds "scan" and "holders". */
void json_add_scan(json_object *report, const struct snapshot *snapshot);
