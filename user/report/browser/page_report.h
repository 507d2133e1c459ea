/* Extends the JSON report with the sentences and series that only the HTML page shows; see page/types.ts. */
#pragma once

#include "report/json.h"

/* Returns the extended report, which the caller owns. Any thread may call these functions. */
json_object *page_report(const struct snapshot *snapshot, const struct report_options *options);

/* Returns the series of the chart, which the caller owns. */
json_object *page_timeline(const struct snapshot *snapshot);

/* Returns the words for kinds, views and placeholder frames, which the caller owns. */
json_object *page_labels(void);
