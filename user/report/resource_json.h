/* Adds resources, limits on counts and cgroups to the JSON report. Any thread may call these functions. */
#pragma once

#include "base/json.h"
#include "profile/snapshot.h"

/* Fills in the object of one resource. */
void json_fill_resource(json_object *object, const struct resource *resource);

/* Adds the report's keys "resources", "first_limit", "count_limits", "cgroup_detail" and "cgroups". */
void json_add_resources(json_object *report, const struct snapshot *snapshot);
