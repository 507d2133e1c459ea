/* The most memory that a job has used. Any thread may call this. */
#pragma once

#include "profile/snapshot.h"

/*
 * Returns the job's highest memory use in the time that the snapshot covers, with what it held before. A
 * spike between two readings of the page tables counts as the blocks that were allocated for it.
 */
double job_peak_bytes(const struct snapshot *snapshot);
