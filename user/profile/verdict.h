/* Tells a leak from a cache and from a spike. docs/verdicts.md gives the rules in words. */
#pragma once

#include "profile/growth.h"
#include "profile/snapshot.h"

/* The least time that a user is told to watch for. */
#define WATCH_SECONDS_MIN 15

#define SPIKE_BYTES_MIN (8 << 20)

/* A snapshot keeps this many timelines, the most pressing. */
#define TIMELINES_MAX 256

/* A line that never held this much gets no verdict. */
int64_t notable_bytes(const struct snapshot *snapshot);

/* Of its freed blocks, weighted by the time that they were held, so that temporaries do not drown the rest.
 */
double lifetime_seconds(const struct line_stats *stats);

/* Whether as many older blocks of their size have gone as the line has made. */
bool replaces_its_like(const struct line_stats *stats);

/* Whether a live block of this age has outlived the line's freed ones. */
bool is_overdue(const struct line_stats *stats, double age_seconds);

/* Sets each timeline's finding and the outlook, from nothing but the snapshot, and ranks the timelines. */
void snapshot_classify(struct snapshot *snapshot);

/* The last step of snapshot_classify. */
void snapshot_rank_timelines(struct snapshot *snapshot);
