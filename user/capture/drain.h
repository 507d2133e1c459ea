/* The thread that feeds the recorder, so that a slow reader of the results never makes the ring overflow. */
#pragma once

#include "capture/recorder.h"

struct drain;

/* Borrows both. From here on the recorder may only be used between drain_pause and drain_resume. */
struct drain *drain_new(struct kernel *kernel, struct recorder *recorder, GError **error);
void drain_free(struct drain *drain);

/* Apart from drain_new, so that a command can be forked while there is only one thread. */
void drain_start(struct drain *drain);

void drain_pause(struct drain *drain);
void drain_resume(struct drain *drain);

/* While paused: brings the recorder up to this moment. `is_last` also stops recording. */
void drain_catch_up(struct drain *drain, bool is_last);

/* Becomes readable when an image's state changes, until drain_clear_notice. */
int drain_notice_fd(const struct drain *drain);
void drain_give_notice(struct drain *drain);
void drain_clear_notice(struct drain *drain);
