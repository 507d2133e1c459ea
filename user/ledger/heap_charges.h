/*
 * Charges the part of a process's heap that no sample stands for to the kinds that have no stack, and
 * connects its page tracker with its heap_estimate. The caller holds the collect lock.
 */
#pragma once

#include "ledger/page_tracker.h"

/* Updates the estimates from a reading of the process's pages, which need not be part of a page poll. */
void heap_charges_read(struct page_tracker *tracker, const struct residency *found);

/*
 * Calls heap_estimate_pause(). With `has_other_malloc`, no new block will claim the pages around it, so from
 * now on every mapping that has claimed pages counts as heap.
 */
void heap_charges_pause(struct page_tracker *tracker, uint64_t now_ns, double slowdown,
                        bool has_other_malloc);

/* Charges the heap from the terms that a page poll has just given the tracker, and adds them to `breakdown`.
 */
void heap_charges_apply_terms(struct page_tracker *tracker, struct growth_breakdown *breakdown);
