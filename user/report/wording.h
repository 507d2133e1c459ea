/* The sentences that the summary, the JSON and the page share. Each is one printable line. */
#pragma once

#include "profile/lines.h"

/* "train.py (CPython 3.11) and 2 workers" */
void append_job(GString *text, const struct run_info *run);

/* "train.py (CPython 3.11) and 2 workers grew 1.73 GiB in 60 s." */
char *describe_growth(const struct snapshot *snapshot);

/* "At 29.3 MiB/s, the cgroup's limit of 16.0 GiB is 6 min away." */
char *describe_forecast(const struct snapshot *snapshot);

/* "OOM-killed at 2026-12-25 03:12:09 UTC: train.py (pid 4121, rank 3), which ...". NULL if none was. */
char *describe_kill(const struct snapshot *snapshot, bool with_largest_line);

/* "+1769 MiB = held 1783 - untouched 2 - ..." */
char *describe_breakdown(const struct growth_breakdown *breakdown, bool with_zeros);

/* Whether much can have changed since the last survey. */
bool growth_breakdown_is_stale(const struct snapshot *snapshot);

/* "Held before attach: 4.20 GiB. Lost events: 0. Slowdown: about 1.1×." */
char *describe_watch(const struct snapshot *snapshot);

/* Where much is under a frame that marks an end of native stacks. The caveats have these too. */
GStrv describe_native_gaps(const struct snapshot *snapshot);

/* Whatever makes the verdicts less than whole. */
GStrv describe_caveats(const struct snapshot *snapshot);

/* "21,000 × 32.0 KiB, none freed". The line must have a verdict. It may be empty. */
char *describe_finding(const struct line *line);

/* "THPVariable_clone → … → c10::alloc_cpu", in so many columns if it can be. The line must have native
 * frames. */
char *describe_native(const struct line *line, unsigned columns);

/* NULL unless the line's kind implies one. */
const char *remedy_for(const struct line *line);

/* Whether that remedy is a warning that the wrong line may be named. */
bool remedy_doubts_blame(const struct line *line);

/* The lines whose blocks were allocated fastest, in order. It borrows them. */
GPtrArray *busiest_allocators(const struct snapshot *snapshot, const GPtrArray *lines);

#define UNREADABLE_LIMIT_CAVEAT                                                                              \
    "The job's memory limit is unknown, because its cgroup is not visible from here; mount the host's "      \
    "/sys/fs/cgroup."
bool has_unreadable_limit(const struct snapshot *snapshot);
