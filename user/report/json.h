/*
 * Builds the JSON report, which the HTML page also embeds. docs/reference/json.md describes it. Its keys and
 * enumerated values are frozen; the sentences in it may be reworded.
 */
#pragma once

#include "base/json.h"
#include "leaks/answer.h"
#include "report/report.h"

/* Adding a key does not change the version. */
#define JSON_SCHEMA_VERSION 1

/* Returns the report, which the caller owns. `answer` is that of the snapshot. Any thread may call it. */
json_object *json_report(const struct snapshot *snapshot, const struct answer *answer,
                         const struct report_options *options);
