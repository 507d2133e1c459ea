/* The thread that feeds the recorder and the job, so that a slow reader of the results never makes the ring
 * overflow. */
#pragma once

#include "collect/job.h"

struct event_thread;

/* Borrows all three. From here on the last two may only be used between event_thread_pause and
 * event_thread_resume. */
struct event_thread *event_thread_new(struct bpf_handle *bpf, struct recorder *recorder, struct job *job,
                                      GError **error);
void event_thread_free(struct event_thread *events);

/* Apart from event_thread_new, so that a command can be forked while there is only one thread. */
void event_thread_start(struct event_thread *events);

void event_thread_pause(struct event_thread *events);
void event_thread_resume(struct event_thread *events);

/* While paused: takes in the events so far. */
void event_thread_consume(struct event_thread *events);

/* While paused: also makes up for lost events. Returns whether any were lost since the last time. */
bool event_thread_recover(struct event_thread *events);

/* While paused: also reads the pools, and brings the timelines up to date.
 * `is_last` also stops recording. */
void event_thread_catch_up(struct event_thread *events, bool is_last);
