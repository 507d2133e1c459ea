/* The JSON report, which the page also holds. */
#pragma once

#include "base/json.h"
#include "profile/lines.h"
#include "report/report.h"

#define JSON_SCHEMA_VERSION 1

json_object *json_report(const struct snapshot *snapshot, const GPtrArray *lines,
                         const struct report_options *options);
