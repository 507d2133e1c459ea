#include "capture/lifecycle.h"

#include <signal.h>

#include "base/log.h"

#define TEND_US (G_USEC_PER_SEC / 4)
/* A program that embeds Python may start it much later, or never. */
#define STEPPING_US (2LL * G_USEC_PER_SEC)

struct follower {
    struct capture *capture;
    struct follower_hooks hooks;
    struct launch *launch;
    struct event *noticed, *tend, *child_changed;
    bool is_capturing, has_attached, is_holding;
    gint64 stepping_until_us;
};

static void end(struct follower *follower, GError *error)
{
    if (error && follower->is_holding)
        launch_abort(follower->launch);
    follower->is_holding = false;
    follower->hooks.ended(follower->hooks.context, error);
}

void follower_print_notices(struct follower *follower)
{
    for (char *text; (text = notices_take(capture_notices(follower->capture))); g_free(text))
        log_line("%s", text);
}

/* Returns false if that was an error, which ends the run. */
static bool take_news(struct follower *follower)
{
    follower_print_notices(follower);
    struct job_status status = capture_status(follower->capture);
    if (status.is_recording && !follower->has_attached)
        follower->hooks.attached(follower->hooks.context);
    follower->has_attached = status.is_recording;
    GError *error = capture_take_error(follower->capture);
    if (error || (status.is_over && !follower->launch))
        end(follower, error);
    else if (status.has_victims && status.is_recording)
        follower->hooks.killed(follower->hooks.context);
    return !error;
}

static void on_noticed(evutil_socket_t fd G_GNUC_UNUSED, short what G_GNUC_UNUSED, void *follower)
{
    take_news(follower);
}

static void on_tend(evutil_socket_t fd G_GNUC_UNUSED, short what G_GNUC_UNUSED, void *context)
{
    struct follower *follower = context;
    capture_tend(follower->capture);
    evtimer_add(follower->tend, &(struct timeval){.tv_usec = TEND_US});
}

bool follower_attach(struct follower *follower, const GArray *pids, GError **error)
{
    if (!capture_attach(follower->capture, pids, error))
        return false;
    follower->is_capturing = true;
    event_add(follower->noticed, NULL);
    /* Ahead of any signal that has come meanwhile. */
    event_active(follower->noticed, EV_READ, 1);
    evtimer_add(follower->tend, &(struct timeval){.tv_usec = TEND_US});
    return true;
}

static void release(struct follower *follower)
{
    follower->is_holding = false;
    launch_release(follower->launch);
}

/* The gate cannot go in before the interpreter has chosen its allocators, which is before it runs any code.
 */
static void hold_for_gate(struct follower *follower)
{
    gint64 now = g_get_monotonic_time();
    follower->stepping_until_us =
        follower->stepping_until_us ? follower->stepping_until_us : now + STEPPING_US;
    if (!capture_awaits_interpreter(follower->capture)) {
        launch_park(follower->launch);
        capture_look_again(follower->capture);
        if (take_news(follower))
            release(follower);
    } else if (now < follower->stepping_until_us) {
        launch_step(follower->launch);
    } else {
        log_line("note: the command has not started its interpreter yet, whose first moments will be missed");
        release(follower);
    }
}

static void on_loaded(struct follower *follower)
{
    g_autoptr(GArray) pids = g_array_new(FALSE, FALSE, sizeof(pid_t));
    g_array_append_vals(pids, &(pid_t){launch_pid(follower->launch)}, 1);
    GError *error = NULL;
    if (follower->is_capturing) {
        capture_look_again(follower->capture);
    } else if (!follower_attach(follower, pids, &error)) {
        end(follower, error);
        return;
    }
    if (!take_news(follower))
        return;
    if (!capture_status(follower->capture).named_is_python)
        launch_continue(follower->launch);
    else if (follower->stepping_until_us || capture_awaits_interpreter(follower->capture))
        hold_for_gate(follower);
    else
        release(follower);
}

static void on_child_changed(evutil_socket_t signal G_GNUC_UNUSED, short what G_GNUC_UNUSED, void *context)
{
    struct follower *follower = context;
    enum launch_step step = launch_advance(follower->launch);
    if (step == LAUNCH_LOADED) {
        on_loaded(follower);
    } else if (step == LAUNCH_EXITED) {
        GError *error = NULL;
        follower->is_holding = false;
        if (launch_check_started(follower->launch, &error) && !take_news(follower))
            return;
        end(follower, error);
    }
}

void follower_await(struct follower *follower, struct launch *launch)
{
    follower->launch = launch;
    follower->is_holding = true;
    event_add(follower->child_changed, NULL);
    /* Its first stop may have come already. */
    event_active(follower->child_changed, EV_SIGNAL, 1);
}

struct follower *follower_new(struct event_base *loop, struct capture *capture, struct follower_hooks hooks)
{
    struct follower *follower = g_new(struct follower, 1);
    *follower = (struct follower){
        .capture = capture,
        .hooks = hooks,
        .noticed =
            event_new(loop, notices_fd(capture_notices(capture)), EV_READ | EV_PERSIST, on_noticed, follower),
        .tend = evtimer_new(loop, on_tend, follower),
        .child_changed = evsignal_new(loop, SIGCHLD, on_child_changed, follower),
    };
    return follower;
}

void follower_free(struct follower *follower)
{
    if (!follower)
        return;
    event_free(follower->noticed);
    event_free(follower->tend);
    event_free(follower->child_changed);
    g_free(follower);
}
