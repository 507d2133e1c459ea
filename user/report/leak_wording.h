/*
 * The sentences about leaks that the summary, the JSON, the HTML page and stderr share.
 *
 * The caller owns every `char *` that is returned. A sentence can include text from the target, which its
 * writer must escape. Any thread may call these functions.
 */
#pragma once

#include "leaks/answer.h"

/*
 * Says how long the job has, or how sure the run is that it does not leak: "At 29.3 MiB/s, it will reach the
 * cgroup's limit of 16.0 GiB in 6 min."
 */
char *describe_outlook(const struct snapshot *snapshot, const struct answer *answer);

/* Returns the holder of a leak as the user would type it, or NULL if no variable keeps the memory. */
const char *leak_holder(const struct leak *leak);

/* Returns what to call a point in a list: its expression, or what kind of objects no variable refers to. */
char *name_point(const struct accumulation *point);

/* Describes what grows at a point: "a list of 1,412 tensors, 30 more each second, in rank 1". */
char *describe_point(const struct snapshot *snapshot, const struct accumulation *point);

/* Says only where a point with a bound will stop, and in which process it is. */
char *describe_bound(const struct snapshot *snapshot, const struct accumulation *point);

/* Like describe_resource(), with the process that has it, unless that is the target. */
char *describe_resource_in_job(const struct snapshot *snapshot, const struct resource *resource);

/* Like describe_point(), for a leak, which may have no point. The result may be empty. */
char *describe_leak(const struct snapshot *snapshot, const struct leak *leak);

/* Returns a line as "train.py:16 in Recorder.on_batch_end". */
char *describe_source_line(const struct source_line *line);

/* Says why a leak's holder has no keeping line. Returns NULL if it has one, or if the leak has no holder. */
char *explain_missing_line(const struct leak *leak);

/* Returns what to do about a leak, or NULL if the evidence suggests nothing. */
char *advice_on_leak(const struct leak *leak);

/* Says which parts of the job the scans have left out. Returns NULL if none, or if it was not scanned. */
char *describe_scan_shortfall(const struct snapshot *snapshot);
