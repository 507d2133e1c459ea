/*
 * Decides what becomes of a process's samples when its allocation tracking pauses.
 *
 * A sample that would soon have been freed is dropped, because that free will not be seen. The others are
 * carried through the pause. Those that are both recent and have outlived their line's other blocks are the
 * survivors: the evidence of which lines are gaining memory. The caller holds the collect lock.
 */
#pragma once

#include "ledger/live_allocs.h"

struct survivor_rules {
    uint64_t now_ns;
    double window_seconds;          /* a survivor was allocated within this time */
    double tracked_seconds;         /* how long the process has been tracked in all */
    bool keeps_only_survivors;      /* other new samples are dropped, and only so many survivors are kept */
    double growth_bytes_per_second; /* at which the heap was rising before the burst, or 0 */
    double slowdown;                /* during the burst */
    const GArray *own_mappings;     /* range set of the blocks whose free is seen as an munmap, or NULL */
};

struct survivor_choice {
    double seconds;        /* the survivors stand for the gain of this much tracked time */
    double missed_seconds; /* the samples of this much tracked time were too young to keep */
};

/*
 * Drops or carries each sample that is not carried yet, and sets `is_survivor` in the new survivors. `sets`
 * has the process's blocks and its pools. Earlier survivors must have been cleared.
 */
struct survivor_choice survivors_choose(struct live_allocs *const sets[2], struct survivor_rules rules);

/* One of a process's survivors, with the set that owns it. */
struct survivor {
    struct live_allocs *set;
    struct live_alloc *alloc;
};

/* Returns a new array of struct survivor, which is valid until a sample is dropped. */
GArray *survivors_list(struct live_allocs *const sets[2]);

/* Returns the bytes that the survivors' samples stand for, and the sampling variance of that sum. */
struct amount survivors_weight(const GArray *survivors);

/* Divides `bytes`, which have this standard error, among the survivors by weight. It replaces their shares.
 */
void survivors_share(const GArray *survivors, double bytes, double error_bytes);

/*
 * Records that the stacks whose survivors gained faster than `least_bytes_per_second` only replace other
 * blocks. The survivors stand for `seconds` of tracked time.
 */
void survivors_note_as_steady(const GArray *survivors, double seconds, double least_bytes_per_second);
