/* Chooses which old snapshots to delete so that the rest fit in a size. It does no I/O. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include <glib.h>

/* One snapshot on the disk, with all its files. */
struct stored {
    int64_t time_ms; /* since the epoch */
    uint64_t disk_bytes;
    guint run;          /* the same for the snapshots of one run */
    int64_t held_bytes; /* the job's memory at that time */
    int64_t oom_kills;  /* so far in the run */
    bool is_dropped;    /* set by retention_prune() */
};

/*
 * Sets is_dropped in enough elements of `all`, an array of struct stored in order of time, for the rest to
 * fit in `budget_bytes`. Returns the bytes that are left. Any thread may call it.
 *
 * Ordinary snapshots are dropped first, so that the older ones end up further apart. Local maxima of
 * held_bytes go next, then the first and the highest snapshot of each run, and then the last of each run and
 * those of OOM kills; the last two groups go oldest first. The very first, the highest and the newest
 * snapshot are never dropped, so the result can exceed the budget.
 */
uint64_t retention_prune(GArray *all, uint64_t budget_bytes);
