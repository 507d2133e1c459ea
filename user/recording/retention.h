/* Which snapshots of a recording to give up, so that the rest fit in a size. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include <glib.h>

struct stored {
    int64_t time_ms;
    uint64_t disk_bytes;
    guint run; /* the same for the snapshots of one run */
    int64_t held_bytes, oom_kills;
    bool is_dropped;
};

/*
 * `all` is of struct stored, in the order of time. Older ones are left further apart. Local maxima go after
 * the others, and last of all go the first, the highest and the last of each run and those of OOM kills, the
 * oldest first. The very first, the highest and the newest always stay. Returns the bytes that are left.
 */
uint64_t retention_prune(GArray *all, uint64_t budget_bytes);
