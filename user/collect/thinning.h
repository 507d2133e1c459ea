/*
 * Without --sample, a run starts by sampling densely, so that a slow leak gets samples. This module thins the
 * sampling of blocks and of pools, one halving at a time, until it is that of the default interval. Samples
 * that were already taken keep their weights. The caller holds the collect lock.
 */
#pragma once

#include "events.h"

struct recorder;

/* Sets the first density of blocks and the first level for pools, in the recorder and in BPF. */
void recorder_start_sampling(struct recorder *recorder);

/* A burst sees little of the job's work, so it samples as densely as it can. This starts and ends that. */
void recorder_sample_for_burst(struct recorder *recorder, bool is_in_burst);

/*
 * Counts an event, which may be of any type, and thins the sampling if samples come too fast or too many are
 * live. Returns true if it lowered the density of blocks, of which the shims must then be told.
 */
bool recorder_thin_if_busy(struct recorder *recorder, const struct event_header *event);
