/*
 * Measures single heaps between the page polls, for the estimates that are needed while tracking is paused.
 *
 * The level of a heap takes many readings, and a page poll of the whole job is too slow for that. So this
 * reads only the processes that are new, or whose RSS is rising for good. Only the main thread calls it.
 */
#pragma once

#include "collect/tracking/tracking.h"

struct heap_poller;

/* Never returns NULL. The collector must outlive the poller. */
struct heap_poller *heap_poller_new(struct collector *collector);
void heap_poller_free(struct heap_poller *poller);

/* Reads the heaps that are due. Call it several times a second. */
void heap_poller_poll(struct heap_poller *poller);

/* Returns whether the RSS of some process was rising at the last poll, by more than its heap explains. */
bool heap_poller_sees_other_growth(const struct heap_poller *poller);
