#include "capture/lifecycle.h"

#include <signal.h>

#include "base/log.h"

#define POLL_US (G_USEC_PER_SEC / 4)
/* How long a command is stepped while --inject waits for its interpreter. A program that embeds Python may
 * start it much later, or never. */
#define STEPPING_US (2LL * G_USEC_PER_SEC)

struct lifecycle {
    struct capture *capture;
    struct lifecycle_hooks hooks;
    struct launch *launch;
    struct event *message_event, *poll_timer, *child_event;
    bool is_capturing, has_attached;
    bool is_holding; /* the launched command has not been released yet */
    bool attaches_later;
    gint64 stepping_until_us;
};

static void end(struct lifecycle *lifecycle, GError *error)
{
    if (error && lifecycle->is_holding)
        launch_abort(lifecycle->launch);
    lifecycle->is_holding = false;
    lifecycle->hooks.ended(lifecycle->hooks.context, error);
}

void lifecycle_print_messages(struct lifecycle *lifecycle)
{
    for (char *text; (text = message_queue_take(capture_messages(lifecycle->capture))); g_free(text))
        log_line("%s", text);
}

/* Prints the waiting messages, and calls the hooks that the status calls for. Returns false if an error has
 * ended the run. */
static bool handle_messages(struct lifecycle *lifecycle)
{
    lifecycle_print_messages(lifecycle);
    struct job_status status = capture_status(lifecycle->capture);
    if (status.is_recording && !lifecycle->has_attached)
        lifecycle->hooks.attached(lifecycle->hooks.context);
    lifecycle->has_attached = status.is_recording;
    GError *error = capture_take_error(lifecycle->capture);
    if (error || (status.is_over && !lifecycle->launch))
        end(lifecycle, error);
    else if (status.has_victims && status.is_recording)
        lifecycle->hooks.killed(lifecycle->hooks.context);
    return !error;
}

static void on_message(evutil_socket_t fd G_GNUC_UNUSED, short what G_GNUC_UNUSED, void *lifecycle)
{
    handle_messages(lifecycle);
}

static void on_poll(evutil_socket_t fd G_GNUC_UNUSED, short what G_GNUC_UNUSED, void *context)
{
    struct lifecycle *lifecycle = context;
    capture_poll(lifecycle->capture);
    evtimer_add(lifecycle->poll_timer, &(struct timeval){.tv_usec = POLL_US});
}

bool lifecycle_attach(struct lifecycle *lifecycle, const GArray *pids, GError **error)
{
    if (!capture_attach(lifecycle->capture, pids, error))
        return false;
    lifecycle->is_capturing = true;
    event_add(lifecycle->message_event, NULL);
    /* This handles the attach ahead of any signal that has come meanwhile. */
    event_active(lifecycle->message_event, EV_READ, 1);
    evtimer_add(lifecycle->poll_timer, &(struct timeval){.tv_usec = POLL_US});
    return true;
}

static void release(struct lifecycle *lifecycle)
{
    lifecycle->is_holding = false;
    launch_release(lifecycle->launch);
}

/* Steps the command from one system call to the next until the interpreter has chosen its allocators. The
 * shim cannot go in before that, and no Python code has run by then. */
static void hold_for_shim(struct lifecycle *lifecycle)
{
    gint64 now = g_get_monotonic_time();
    lifecycle->stepping_until_us =
        lifecycle->stepping_until_us ? lifecycle->stepping_until_us : now + STEPPING_US;
    if (!capture_awaits_interpreter(lifecycle->capture)) {
        launch_park(lifecycle->launch);
        capture_discover_python(lifecycle->capture);
        if (handle_messages(lifecycle))
            release(lifecycle);
    } else if (now < lifecycle->stepping_until_us) {
        launch_step(lifecycle->launch);
    } else {
        log_line("note: the command has not started its interpreter yet, whose first moments will be missed");
        release(lifecycle);
    }
}

static void on_loaded(struct lifecycle *lifecycle)
{
    g_autoptr(GArray) pids = g_array_new(FALSE, FALSE, sizeof(pid_t));
    g_array_append_vals(pids, &(pid_t){launch_pid(lifecycle->launch)}, 1);
    GError *error = NULL;
    if (lifecycle->is_capturing) {
        capture_discover_python(lifecycle->capture);
    } else if (!lifecycle_attach(lifecycle, pids, &error)) {
        end(lifecycle, error);
        return;
    }
    if (!handle_messages(lifecycle))
        return;
    if (!capture_status(lifecycle->capture).named_is_python)
        launch_continue(lifecycle->launch);
    else if (lifecycle->stepping_until_us || capture_awaits_interpreter(lifecycle->capture))
        hold_for_shim(lifecycle);
    else
        release(lifecycle);
}

static void on_child_changed(evutil_socket_t signal G_GNUC_UNUSED, short what G_GNUC_UNUSED, void *context)
{
    struct lifecycle *lifecycle = context;
    enum launch_step step = launch_advance(lifecycle->launch);
    if (step == LAUNCH_LOADED && lifecycle->attaches_later) {
        release(lifecycle);
    } else if (step == LAUNCH_LOADED) {
        on_loaded(lifecycle);
    } else if (step == LAUNCH_EXITED) {
        GError *error = NULL;
        lifecycle->is_holding = false;
        if (launch_check_started(lifecycle->launch, &error) && !handle_messages(lifecycle))
            return;
        end(lifecycle, error);
    }
}

void lifecycle_await(struct lifecycle *lifecycle, struct launch *launch)
{
    lifecycle->launch = launch;
    lifecycle->is_holding = true;
    event_add(lifecycle->child_event, NULL);
    /* The command's first SIGCHLD may have come already. */
    event_active(lifecycle->child_event, EV_SIGNAL, 1);
}

void lifecycle_await_exit(struct lifecycle *lifecycle, struct launch *launch)
{
    lifecycle->attaches_later = true;
    lifecycle_await(lifecycle, launch);
}

struct lifecycle *lifecycle_new(struct event_base *loop, struct capture *capture,
                                struct lifecycle_hooks hooks)
{
    struct lifecycle *lifecycle = g_new(struct lifecycle, 1);
    *lifecycle = (struct lifecycle){
        .capture = capture,
        .hooks = hooks,
        .message_event = event_new(loop, message_queue_fd(capture_messages(capture)), EV_READ | EV_PERSIST,
                                   on_message, lifecycle),
        .poll_timer = evtimer_new(loop, on_poll, lifecycle),
        .child_event = evsignal_new(loop, SIGCHLD, on_child_changed, lifecycle),
    };
    return lifecycle;
}

void lifecycle_free(struct lifecycle *lifecycle)
{
    if (!lifecycle)
        return;
    event_free(lifecycle->message_event);
    event_free(lifecycle->poll_timer);
    event_free(lifecycle->child_event);
    g_free(lifecycle);
}
