/*
 * The sentences about host memory that the summary, the JSON, the HTML page and stderr share.
 *
 * Each sentence is one line of printable text. The caller owns every `char *` and GStrv that is returned. Any
 * thread may call these functions.
 */
#pragma once

#include "profile/lines.h"

/* Appends the job's name, such as "train.py (CPython 3.11) and 2 workers". */
void append_job(GString *text, const struct run_info *run);

/* Returns what to call the start of a difference, such as "the --base snapshot". The snapshot owns it. */
const char *name_base(const struct snapshot *snapshot);

/* Returns the headline: "train.py (CPython 3.11) and 2 workers grew 1.73 GiB in 60 s." */
char *describe_growth(const struct snapshot *snapshot);

/*
 * Describes the last OOM kill: "The OOM killer ended train.py (pid 4121, rank 3) at ...". With
 * `with_largest_line`, it also names the line that held the most. Returns NULL if no process was killed.
 */
char *describe_kill(const struct snapshot *snapshot, bool with_largest_line);

/*
 * Returns the change in total memory use and the terms that add up to it, separated by ", ": "+1769 MiB:
 * +1771 new and still held, -2 allocated but not resident". A term that rounds to 0 MiB is left out, unless
 * it is the first or `with_zeros` is set.
 */
char *describe_breakdown(const struct growth_breakdown *breakdown, bool with_zeros);

/* Returns the likely reason why a view has no bytes, as a clause without a full stop. */
char *explain_empty(const struct snapshot *snapshot, enum view view);

/* Returns whether memory use may have changed much since the page tables were last read. */
bool growth_breakdown_is_stale(const struct snapshot *snapshot);

/* Returns the statistics of the run: "Held before attach: 4.20 GiB. Lost events: 0. Slowdown: about 1.1×." */
char *describe_run(const struct snapshot *snapshot);

/*
 * Returns a sentence for each reason why more than 1% of the live bytes have incomplete native stacks.
 * describe_caveats() includes these sentences too.
 */
GStrv describe_native_gaps(const struct snapshot *snapshot);

/* Says what the pauses in allocation tracking mean for the result. The snapshot must have had some. */
char *describe_pauses(const struct snapshot *snapshot);

/* Returns a sentence for each thing that makes the verdicts or the totals incomplete. */
GStrv describe_caveats(const struct snapshot *snapshot);

/*
 * Describes a line's allocations: "21,000 × 32.0 KiB, none freed". The line must have a verdict. The result
 * may be empty.
 */
char *describe_finding(const struct line *line);

/*
 * Returns a line's native calls, outermost first: "THPVariable_clone → … → c10::alloc_cpu". It leaves out
 * calls in the middle to fit in `columns`. The line must have native frames.
 */
char *describe_native(const struct line *line, unsigned columns);

/*
 * Returns advice that follows from a line's kind and role, as a static string, or NULL if there is none.
 */
const char *remedy_for(const struct line *line);

/*
 * Returns the lines that allocated the most, freed or not, largest first. The caller owns the array, which
 * points into `lines`.
 */
GPtrArray *busiest_allocators(const struct snapshot *snapshot, const GPtrArray *lines);

#define UNREADABLE_LIMIT_CAVEAT                                                                              \
    "The job's memory limit is unknown, because its cgroup is not visible from here; mount the host's "      \
    "/sys/fs/cgroup."

/* Returns whether the job is still running and has a process whose memory limit could not be read. */
bool has_unreadable_limit(const struct snapshot *snapshot);
