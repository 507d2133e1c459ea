/* The sentences about a scan that the summary, the JSON, the page and the log share. Each is one printable
 * line. */
#pragma once

#include "profile/snapshot.h"

/* "train.py (CPython 3.11) holds 612 MiB in 2,010,000 objects." */
char *describe_scan(const struct snapshot *snapshot);

/* "That explains 71% of the 860 MiB that are resident, of which 210 MiB are mapped files." */
char *describe_coverage(const struct holders *holders);

/* Whatever makes the scan less than whole, the gravest first. */
GStrv describe_gaps(const struct snapshot *snapshot);

/* Where it is and what it holds: "in 2 × train.py worker: list → 600,000 dict". */
char *describe_holder(const struct snapshot *snapshot, const struct holder *holder);

/* What the reader should know before they cut it. NULL if there is nothing. */
char *advice_on(const struct holder *holder);

/* "held by train.history". NULL if the line has no such holder. */
char *describe_line_holder(const struct timeline *timeline);
