/*
 * Drives a capture from the launch or the attach to the end of the job. It runs on the main thread's event
 * loop, and tells the command what happens through hooks.
 */
#pragma once

#include <event2/event.h>

#include "capture/capture.h"
#include "capture/launch.h"

struct lifecycle_hooks {
    void *context;
    /* Called once, when the first interpreter has been probed or a cgroup is being watched. */
    void (*attached)(void *context);
    /* Called when a process has been OOM-killed. The next snapshot is the last that shows its memory. */
    void (*killed)(void *context);
    /* Called when nothing more will be recorded. It takes the error, which is NULL if the job simply ended.
     */
    void (*ended)(void *context, GError *error);
};

struct lifecycle;

/* Never returns NULL. The loop and the capture must outlive the result. */
struct lifecycle *lifecycle_new(struct event_base *loop, struct capture *capture,
                                struct lifecycle_hooks hooks);
void lifecycle_free(struct lifecycle *lifecycle);

/* Calls capture_attach(), and starts polling. Returns false and sets `error` if the attach fails. */
bool lifecycle_attach(struct lifecycle *lifecycle, const GArray *pids, GError **error);

/*
 * Attaches to a launched command, and keeps it stopped until its probes are in. The run ends when the command
 * exits. The launch must outlive the lifecycle.
 */
void lifecycle_await(struct lifecycle *lifecycle, struct launch *launch);

/*
 * Like lifecycle_await(), but lets the command run without being profiled. The caller may attach to it later
 * with lifecycle_attach().
 */
void lifecycle_await_exit(struct lifecycle *lifecycle, struct launch *launch);

/* Prints the messages that wait in the capture's queue. */
void lifecycle_print_messages(struct lifecycle *lifecycle);
