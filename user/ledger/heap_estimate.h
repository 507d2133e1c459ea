/*
 * Gives lines to the growth of one process's heap while its allocations are tracked only in bursts.
 *
 * Page polls say how much the heap has grown, and the survivors of a burst (survivors.h) say where. The
 * growth since the previous burst is divided among those survivors, and so is further growth while it goes
 * on. They get no more than their rate in the burst allows, and the rest has no line. A survivor's share goes
 * away with it when it is found to be freed.
 *
 * The caller holds the collect lock. Times are on the monotonic clock.
 */
#pragma once

#include "ledger/live_allocs.h"

struct heap_estimate;

/* The process counts as tracked from `now_ns`. The other arguments must outlive the result. */
struct heap_estimate *heap_estimate_new(struct live_allocs *blocks, struct live_allocs *pools,
                                        uint64_t now_ns);
void heap_estimate_free(struct heap_estimate *estimate);

/*
 * Ends a time of tracking, in which the probes slowed the process by the factor `slowdown`. It drops the
 * samples that cannot be followed any further. See struct survivor_rules for `own_mappings`. After a burst it
 * returns when the growth began that has now got its lines, and otherwise 0.
 */
uint64_t heap_estimate_pause(struct heap_estimate *estimate, uint64_t now_ns, double slowdown,
                             const GArray *own_mappings);

/* Starts a burst, or else tracking with no planned end. */
void heap_estimate_resume(struct heap_estimate *estimate, uint64_t now_ns, bool is_burst);

/* Returns whether tracking has ever been paused. Until then, the samples account for the whole heap. */
bool heap_estimate_has_gaps(const struct heap_estimate *estimate);

/* Takes a reading of how much of the heap is in use. */
void heap_estimate_update(struct heap_estimate *estimate, uint64_t polled_ns, int64_t used_bytes);

/* Returns the growth that has no line. */
int64_t heap_estimate_unexplained(const struct heap_estimate *estimate);

/* Lowers that growth if it has been freed. `unsampled_bytes` is the heap in use that no sample stands for. */
void heap_estimate_limit_unexplained(struct heap_estimate *estimate, int64_t unsampled_bytes);

/* Returns the least growth that would be noticed at the moment, in bytes. */
double heap_estimate_threshold(const struct heap_estimate *estimate);

/* Returns how fast the heap has been rising in the last seconds, or 0 if it has not. */
double heap_estimate_rate(const struct heap_estimate *estimate);

/* How a heap has changed since its last burst. A later value is a better reason for another. */
enum heap_growth {
    GROWTH_NONE,
    GROWTH_MISSED,    /* it grows, but the last burst did not find where */
    GROWTH_EXPLAINED, /* it grows as the last burst predicts */
    GROWTH_NEW,
};

/* Also sets `bytes` to the growth since the last burst. */
enum heap_growth heap_estimate_growth(const struct heap_estimate *estimate, double *bytes);
