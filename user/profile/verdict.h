/*
 * Tells a leak from a cache and from a spike. docs/reference/verdicts.md describes the rules. Any thread may
 * call these functions, one thread at a time for each snapshot.
 */
#pragma once

#include "profile/growth.h"
#include "profile/snapshot.h"

/* A block is overdue once it is this many times as old as the freed blocks of its line became. */
#define OVERDUE_LIFETIMES 1.25

/* An inconclusive finding never tells the user to profile for less than this many seconds. */
#define WATCH_SECONDS_MIN 15

/* A smaller rise and fall is not reported as a spike. */
#define SPIKE_BYTES_MIN (8 << 20)

/* A snapshot keeps this many timelines, those with the most severe verdicts. */
#define TIMELINES_MAX 256

/* Returns the size below which a line gets no verdict: two sample intervals, from 64 KiB to 1 MiB. */
int64_t notable_bytes(const struct snapshot *snapshot);

/*
 * Returns the typical lifetime of a line's freed blocks, or 0 if none was freed. Each block is weighted by
 * its size and by the time that it was held, so that temporaries do not outweigh the rest.
 */
double lifetime_seconds(const struct line_stats *stats);

/*
 * Returns whether the job has freed about as many same-sized blocks from before the attach as the line has
 * allocated. That is how a cache looks that was already full at the attach.
 */
bool replaces_same_size_blocks(const struct line_stats *stats);

/* Returns whether a live block of this age has clearly outlived the line's freed blocks. */
bool is_overdue(const struct line_stats *stats, double age_seconds);

/*
 * While a heap finds room for a job's large temporary blocks, its free space rises by one of them at a time,
 * and then stops. Returns whether the timeline is free heap that has risen by only a few such blocks.
 */
bool may_be_settling_heap(const struct snapshot *snapshot, const struct timeline *timeline);

/*
 * Sets the finding of each timeline, ranks the timelines and sets the forecast. It uses nothing but the
 * snapshot, so it works on one that was read from a recording.
 */
void snapshot_classify(struct snapshot *snapshot);

/*
 * Sorts the timelines by their findings, the most severe first, and drops those beyond TIMELINES_MAX. The
 * dropped ones that had a verdict are counted in unclassified_lines.
 */
void snapshot_rank_timelines(struct snapshot *snapshot);
