/*
 * A resync rebuilds the recorder's live allocations from the BPF maps, which stay right when events are lost.
 * It also deletes the records of ended processes and of dropped samples. The caller holds the collect lock.
 */
#pragma once

#include "collect/recorder.h"

/* All events up to `consumed_ns` must have been handled. `has_losses` says whether any were lost since the
 * last resync. If a map cannot be read whole, recorder_wants_resync() stays true. */
void recorder_resync(struct recorder *recorder, uint64_t consumed_ns, bool has_losses);

/* Returns whether the maps hold records that a resync would delete. */
bool recorder_wants_resync(const struct recorder *recorder);

/* Returns whether that resync must run now, because a map of blocks is nearly full. */
bool recorder_is_nearly_full(const struct recorder *recorder);
