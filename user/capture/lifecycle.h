/* Takes a capture through the job's life on the main thread: from launch or attach to the end. */
#pragma once

#include <event2/event.h>

#include "capture/capture.h"
#include "capture/launch.h"

struct lifecycle_hooks {
    void *context;
    /* Once, when the first interpreter has been probed, or a cgroup is being watched. */
    void (*attached)(void *context);
    /* A process has been OOM-killed. The next snapshot is the last to have its findings. */
    void (*killed)(void *context);
    /* Nothing more will be recorded. Takes the error, which is NULL at a natural end. */
    void (*ended)(void *context, GError *error);
};

struct lifecycle;

/* Borrows the loop and the capture. */
struct lifecycle *lifecycle_new(struct event_base *loop, struct capture *capture,
                                struct lifecycle_hooks hooks);
void lifecycle_free(struct lifecycle *lifecycle);

/* `pids` is an array of pid_t. */
bool lifecycle_attach(struct lifecycle *lifecycle, const GArray *pids, GError **error);

/* Borrows the launch, and holds the command until it is probed. The end comes when it has exited. */
void lifecycle_await(struct lifecycle *lifecycle, struct launch *launch);

/* Prints what the capture has to tell. */
void lifecycle_print_notices(struct lifecycle *lifecycle);
