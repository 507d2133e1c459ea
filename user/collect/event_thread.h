/* The thread that feeds the recorder and the job, so that a slow reader of the results never makes the ring
 * overflow. */
#pragma once

#include "collect/job.h"

struct drain;

/* Borrows all three. From here on the last two may only be used between drain_pause and drain_resume. */
struct drain *drain_new(struct kernel *kernel, struct recorder *recorder, struct job *job, GError **error);
void drain_free(struct drain *drain);

/* Apart from drain_new, so that a command can be forked while there is only one thread. */
void drain_start(struct drain *drain);

void drain_pause(struct drain *drain);
void drain_resume(struct drain *drain);

/* While paused: takes in the events so far. */
void drain_consume(struct drain *drain);

/* While paused: also makes up for lost events. Returns whether any were lost since the last time. */
bool drain_recover(struct drain *drain);

/* While paused: also reads the pools, and brings the timelines up to date.
 * `is_last` also stops recording. */
void drain_catch_up(struct drain *drain, bool is_last);
