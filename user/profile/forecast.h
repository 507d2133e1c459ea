/* Estimates how fast the job grows, and when it will reach a memory limit. */
#pragma once

#include "profile/snapshot.h"

/*
 * Sets snapshot->forecast. The timelines must already have their findings. If the processes are under
 * different limits, this also sets snapshot->limit to the one that will be reached first. Any thread may call
 * it while no other thread uses the snapshot.
 */
void snapshot_forecast(struct snapshot *snapshot);

/* Does the same for a rate of growth of the processes' pages that the caller has measured, which may be 0. */
void snapshot_forecast_at(struct snapshot *snapshot, double bytes_per_second);

/* Returns the kind of limit that the job will reach before any other and before memory, or COUNT_KINDS. */
enum count_kind first_count_limit(const struct snapshot *snapshot);
