/* Keeps the capture on one process through its life: from launch or attach, through execs, to its end. */
#pragma once

#include <event2/event.h>

#include "capture/capture.h"
#include "capture/launch.h"

struct follower_hooks {
    void *context;
    void (*attached)(void *context, const struct image *image);
    /* After an exec: nothing is recorded until `attached` is called again. */
    void (*left_python)(void *context);
    /* Nothing more will be recorded. Takes the error, which is NULL at a natural end. */
    void (*ended)(void *context, GError *error);
};

struct follower;

/* Borrows the loop and the capture. */
struct follower *follower_new(struct event_base *loop, struct capture *capture, struct follower_hooks hooks);
void follower_free(struct follower *follower);

/* Like image_open, but gives a process that has only just started a moment to become Python. */
struct image *follower_open_image(pid_t pid, GError **error);

/* Takes the image. */
bool follower_attach(struct follower *follower, struct image *image, GError **error);

/* Borrows the launch, and attaches once the command is Python. The end comes when it has exited. */
void follower_await(struct follower *follower, struct launch *launch);
