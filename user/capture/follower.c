#include "capture/follower.h"

#include <signal.h>

/* How long a new program is given to load its libraries, and how often it is looked at meanwhile. */
#define LOADING_US (G_USEC_PER_SEC * 6 / 10)
#define RETRY_US (G_USEC_PER_SEC / 100)
#define YOUNG_PROCESS_SECONDS 2

struct follower {
    struct event_base *loop;
    struct capture *capture;
    struct follower_hooks hooks;
    struct launch *launch;
    struct event *state_changed, *retry, *exited, *child_changed;
    int exit_fd;
    uint32_t execs_seen;
    gint64 last_exec_us;
    bool is_waiting_long;
};

static bool is_young(pid_t pid)
{
    scoped(process) process = process_open(pid, NULL);
    return process && process_age_seconds(process) < YOUNG_PROCESS_SECONDS;
}

struct image *follower_open_image(pid_t pid, GError **error)
{
    gint64 deadline = g_get_monotonic_time() + LOADING_US;
    for (;;) {
        g_autoptr(GError) failure = NULL;
        struct image *image = image_open(pid, &failure);
        if (image)
            return image;
        if (!error_is(failure, ERROR_NOT_PYTHON) || !is_young(pid) || g_get_monotonic_time() > deadline) {
            g_propagate_error(error, g_steal_pointer(&failure));
            return NULL;
        }
        g_usleep(RETRY_US);
    }
}

static void end(struct follower *follower, GError *error)
{
    follower->hooks.ended(follower->hooks.context, error);
}

static void on_exited(evutil_socket_t fd G_GNUC_UNUSED, short what G_GNUC_UNUSED, void *follower)
{
    end(follower, NULL);
}

bool follower_attach(struct follower *follower, struct image *image, GError **error)
{
    if (!capture_attach(follower->capture, image, error))
        return false;
    follower->execs_seen = 0;
    follower->is_waiting_long = false;
    event_add(follower->state_changed, NULL);
    if (!follower->exited && !follower->launch) {
        /* A descriptor of our own, since the image's is closed at an exec. */
        follower->exit_fd = dup(image->process->pidfd);
        follower->exited = event_new(follower->loop, follower->exit_fd, EV_READ, on_exited, follower);
        event_add(follower->exited, NULL);
    }
    follower->hooks.attached(follower->hooks.context, image);
    return true;
}

/* A program that is not Python may be a wrapper, or may be slow to load, so it is never given up on. */
static void retry_later(struct follower *follower)
{
    if (g_get_monotonic_time() < follower->last_exec_us + LOADING_US) {
        evtimer_add(follower->retry, &(struct timeval){.tv_usec = RETRY_US});
        return;
    }
    if (!follower->is_waiting_long)
        follower->hooks.left_python(follower->hooks.context);
    follower->is_waiting_long = true;
    evtimer_add(follower->retry, &(struct timeval){.tv_sec = 1});
}

static void on_retry(evutil_socket_t fd G_GNUC_UNUSED, short what G_GNUC_UNUSED, void *context)
{
    struct follower *follower = context;
    const struct process *process = capture_image(follower->capture)->process;
    g_autoptr(GError) error = NULL;
    struct image *image = image_open(process->pid, &error);
    if (process_has_exited(process)) {
        image_free(image);
    } else if (error_is(error, ERROR_NOT_PYTHON)) {
        retry_later(follower);
    } else if (!image || !follower_attach(follower, image, &error)) {
        end(follower, g_steal_pointer(&error));
    }
}

static void on_state_changed(evutil_socket_t fd G_GNUC_UNUSED, short what G_GNUC_UNUSED, void *context)
{
    struct follower *follower = context;
    struct capture_state state = capture_state(follower->capture);
    if (state.execs != follower->execs_seen) {
        follower->execs_seen = state.execs;
        follower->last_exec_us = g_get_monotonic_time();
        evtimer_add(follower->retry, &(struct timeval){0});
    } else if (state.image == IMAGE_SHUT_DOWN && !follower->launch) {
        end(follower, NULL);
    }
}

/* Returns false if the command must not go on. */
static bool on_loaded(struct follower *follower, GError **error)
{
    struct image *image = image_open(launch_pid(follower->launch), error);
    if (error_is(*error, ERROR_NOT_PYTHON)) {
        g_clear_error(error);
        launch_continue(follower->launch);
        return true;
    }
    if (!image || !follower_attach(follower, image, error))
        return false;
    launch_release(follower->launch);
    return true;
}

static void on_child_changed(evutil_socket_t signal G_GNUC_UNUSED, short what G_GNUC_UNUSED, void *context)
{
    struct follower *follower = context;
    GError *error = NULL;
    enum launch_step step = launch_advance(follower->launch);
    if (step == LAUNCH_EXITED) {
        launch_check_started(follower->launch, &error);
        end(follower, error);
    } else if (step == LAUNCH_LOADED && !on_loaded(follower, &error)) {
        launch_abort(follower->launch);
        end(follower, error);
    }
}

void follower_await(struct follower *follower, struct launch *launch)
{
    follower->launch = launch;
    event_add(follower->child_changed, NULL);
    /* Its first stop may have come already. */
    event_active(follower->child_changed, EV_SIGNAL, 1);
}

struct follower *follower_new(struct event_base *loop, struct capture *capture, struct follower_hooks hooks)
{
    struct follower *follower = g_new(struct follower, 1);
    *follower = (struct follower){
        .loop = loop,
        .capture = capture,
        .hooks = hooks,
        .state_changed =
            event_new(loop, capture_state_fd(capture), EV_READ | EV_PERSIST, on_state_changed, follower),
        .retry = evtimer_new(loop, on_retry, follower),
        .child_changed = evsignal_new(loop, SIGCHLD, on_child_changed, follower),
        .exit_fd = -1,
    };
    return follower;
}

void follower_free(struct follower *follower)
{
    if (!follower)
        return;
    event_free(follower->state_changed);
    event_free(follower->retry);
    event_free(follower->child_changed);
    g_clear_pointer(&follower->exited, event_free);
    close_fd(&follower->exit_fd);
    g_free(follower);
}
