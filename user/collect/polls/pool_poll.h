/*
 * Keeps the sizes of sampled pymalloc pools up to date. Probing every small object would cost too much, so
 * BPF reports only the opening of a pool, and a poll reads from its header how many blocks are in use. The
 * caller holds the collect lock.
 */
#pragma once

#include "collect/recorder.h"

/* Reads the header of every followed pool. It releases the collect lock while it reads. */
void recorder_poll_pools(struct recorder *recorder);

/* Returns whether so many pools are new that the next poll should come early. */
bool recorder_wants_pool_poll(const struct recorder *recorder);
