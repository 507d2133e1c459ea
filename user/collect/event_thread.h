/*
 * The event thread reads BPF's ring buffer and hands each event to the job or the recorder. It also polls the
 * pools, adds points to the timelines, and rebuilds the ledger after lost events. Because it is a thread of
 * its own, a slow reader of the results never makes the ring buffer overflow.
 */
#pragma once

#include "collect/job.h"

struct event_thread;

/*
 * Returns NULL and sets `error` if the ring buffer cannot be opened. The job must outlive the result. No
 * thread runs until event_thread_start(), so that the profiler can still fork a command safely. These three
 * functions are for the main thread, which must not hold the collect lock.
 */
struct event_thread *event_thread_new(struct job *job, GError **error);
void event_thread_start(struct event_thread *events);
void event_thread_free(struct event_thread *events);

/*
 * The functions below do the event thread's work on the calling thread, which must hold the collect lock.
 * They may release the lock for a while, so the caller must look processes up again afterwards.
 */

/* Handles all events that were sent before the call. */
void event_thread_consume(struct event_thread *events);

/* Also rebuilds the ledger if events were lost since the last rebuild, and returns whether any were. */
bool event_thread_recover(struct event_thread *events);

/* Also polls the pools and brings the timelines up to date. With `is_last`, it stops the recording too. */
void event_thread_catch_up(struct event_thread *events, bool is_last);
