#include "cli/profile_command.h"

#include <fcntl.h>
#include <math.h>
#include <signal.h>

#include "base/log.h"
#include "base/sudo_user.h"
#include "capture/find_python.h"
#include "capture/lifecycle.h"
#include "cli/output.h"
#include "cli/results.h"
#include "cli/server.h"
#include "cli/stop_signals.h"

#define TICK_SECONDS 0.25
/* A snapshot that is due this close to the end would only repeat the last one. */
#define END_MARGIN_SECONDS 0.05
/*
 * With --view holders and -d but no -i, this many scans come before the last. Just two scans could not tell a
 * leak from memory that is in use for a moment.
 */
#define EARLIER_SCANS 4

struct run {
    const struct options *options;
    struct event_base *loop;
    GPtrArray *events;      /* owns every event of the loop, except the stop_events */
    GPtrArray *stop_events; /* one for each stop signal */
    struct event *deadline; /* the timer of -d */
    struct output *output;
    struct capture *capture;
    struct results *results;
    struct lifecycle *lifecycle;
    struct launch *launch;  /* NULL unless a command was launched */
    struct server *server;  /* NULL without --listen */
    struct live_view *view; /* NULL except for `top` */
    int check_status;       /* that --fail-on-leak and --fail-above give */
    bool is_warming_up;
    GBytes *fallback_summary; /* printed on stderr if the result cannot be written; may be NULL */
    sigset_t ignored_signals; /* those ignored at start-up, which a launched command ignores too */
    bool has_attached, target_has_ended;
    bool was_stopped;     /* by any stop signal */
    bool was_interrupted; /* by SIGINT */
    GError *error;
};

static void run_free(struct run *run)
{
    live_view_free(run->view);
    server_free(run->server);
    output_free(run->output);
    results_free(run->results);
    lifecycle_free(run->lifecycle);
    capture_free(run->capture);
    launch_free(run->launch);
    g_bytes_unref(run->fallback_summary);
    g_ptr_array_unref(run->stop_events);
    g_ptr_array_unref(run->events);
    event_base_free(run->loop);
    g_clear_error(&run->error);
    g_free(run);
}
DEFINE_SCOPED(run)

static void arm(struct event *timer, double seconds)
{
    long long us = llround(seconds * G_USEC_PER_SEC);
    event_add(timer, &(struct timeval){us / G_USEC_PER_SEC, us % G_USEC_PER_SEC});
}

static struct event *new_event(struct run *run, int signal, short flags, event_callback_fn callback)
{
    struct event *event = event_new(run->loop, signal, flags, callback, run);
    g_ptr_array_add(run->events, event);
    return event;
}

/* Ends the event loop. It takes ownership of `error`, which may be NULL, and keeps only the first error. */
static void stop(struct run *run, GError *error)
{
    if (error && !run->error)
        run->error = g_steal_pointer(&error);
    g_clear_error(&error);
    event_base_loopbreak(run->loop);
}

/* Handles a stop signal, and also the end of -d, for which `signal` is -1. */
static void on_stop(evutil_socket_t signal, short what G_GNUC_UNUSED, void *context)
{
    struct run *run = context;
    run->was_stopped = signal > 0;
    run->was_interrupted = signal == SIGINT;
    stop(run, NULL);
}

static struct snapshot *take_preview(void *context)
{
    struct run *run = context;
    return results_preview(run->results);
}

static void on_killed(void *context)
{
    struct run *run = context;
    results_on_oom_kill(run->results);
}

static void on_snapshot_signal(evutil_socket_t signal G_GNUC_UNUSED, short what G_GNUC_UNUSED, void *context)
{
    struct run *run = context;
    results_on_request(run->results);
}

static void on_tick(evutil_socket_t fd G_GNUC_UNUSED, short what G_GNUC_UNUSED, void *context)
{
    struct run *run = context;
    results_poll(run->results);
    if (output_reader_is_gone(run->output)) {
        GError *error = NULL;
        fail_as(&error, ERROR_CLOSED_PIPE, "the reader has gone");
        stop(run, error);
    } else if (run->view && live_view_has_closed(run->view)) {
        run->was_stopped = true;
        stop(run, NULL);
    } else if (!run->launch && !run->view && log_is_terminal()) {
        /* A launched command has the terminal to itself, so there is no status line then. */
        results_show_status(run->results);
    }
}

static void on_interval(evutil_socket_t fd, short what, void *context)
{
    struct run *run = context;
    double duration = watched_seconds(run->options);
    if (duration && capture_seconds(run->capture) > duration - END_MARGIN_SECONDS)
        return;
    /* A scan that has finished since the last tick must be collected before the next can start. */
    if (run->options->shows_holders)
        on_tick(fd, what, run);
    results_on_interval(run->results);
}

static void on_attached(void *context)
{
    struct run *run = context;
    const struct options *options = run->options;
    run->has_attached = true;
    /* Attaching can be slow, and libevent would measure the timers from before it began. */
    event_base_update_cache_time(run->loop);
    if (options->duration_seconds)
        arm(run->deadline, watched_seconds(options));
    else if (output_is_pipe(run->output))
        log_line("note: Ctrl-C would also end the reader of this pipe; use -d, or stop with `sudo kill %d`",
                 getpid());
    if (options->interval_seconds || options->shows_holders)
        arm(new_event(run, -1, EV_PERSIST, on_interval),
            options->interval_seconds ? options->interval_seconds : watched_seconds(options) / EARLIER_SCANS);
    results_start(run->results);
    if (run->view && output_is_terminal(run->output) && output_writer(run->output) != log_writer())
        live_view_hold_back(run->view, output_writer(run->output));
    arm(new_event(run, -1, EV_PERSIST, on_tick), TICK_SECONDS);
    if (run->server)
        server_start(run->server);
}

static void on_ended(void *context, GError *error)
{
    struct run *run = context;
    run->target_has_ended = !error;
    stop(run, error);
}

static void catch_signals(struct run *run)
{
    sigemptyset(&run->ignored_signals);
    for (int number = 1; number < NSIG; number++) {
        struct sigaction action;
        if (sigaction(number, NULL, &action) == 0 && action.sa_handler == SIG_IGN)
            sigaddset(&run->ignored_signals, number);
    }
    event_add(new_event(run, SIGUSR1, EV_SIGNAL | EV_PERSIST, on_snapshot_signal), NULL);
    signal(SIGPIPE, SIG_IGN);
    signal(SIGCHLD, SIG_DFL);
}

/*
 * Until this call, a stop signal ends the process at once. That is right while output_open() is blocked in
 * opening a named pipe.
 */
static void catch_stop_signals(struct run *run)
{
    /*
     * libevent restores these handlers when its events are freed, so a later signal is counted and does not
     * kill the process.
     */
    stop_signals_catch();
    for (int number = 1; number < NSIG; number++) {
        if (!is_stop_signal(number))
            continue;
        struct event *event = evsignal_new(run->loop, number, on_stop, run);
        g_ptr_array_add(run->stop_events, event);
        event_add(event, NULL);
    }
}

static bool open_server(struct run *run, GError **error)
{
    const struct options *options = run->options;
    if (!options->listen.length)
        return true;
    run->server = server_new(run->loop, &options->listen,
                             (struct report_options){options->view, options->shows_holders,
                                                     .shows_gpu = options->shows_gpu, .is_served = true},
                             (struct server_hooks){run, take_preview}, error);
    return run->server != NULL;
}

/* The job runs unprofiled during the warm-up, so what it allocates then counts as held before the attach. */
static void on_warmed_up(evutil_socket_t fd G_GNUC_UNUSED, short what G_GNUC_UNUSED, void *context)
{
    struct run *run = context;
    g_autoptr(GArray) pids = g_array_copy(run->options->pids);
    if (run->launch)
        g_array_append_vals(pids, &(pid_t){launch_pid(run->launch)}, 1);
    GError *error = NULL;
    if (!lifecycle_attach(run->lifecycle, pids, &error))
        stop(run, error);
    run->is_warming_up = false;
}

static bool start_warm_up(struct run *run)
{
    log_line("waiting %s for the warm-up", as_duration(run->options->warm_up_seconds).text);
    run->is_warming_up = true;
    event_base_update_cache_time(run->loop);
    arm(new_event(run, -1, 0, on_warmed_up), run->options->warm_up_seconds);
    return true;
}

/* Opens the output, loads BPF, and attaches or launches. Returns false and sets run->error on failure. */
static bool start(struct run *run)
{
    const struct options *options = run->options;
    GError **error = &run->error;
    for (guint i = 0; i < options->pids->len; i++) {
        if (!check_runs_python(g_array_index(options->pids, pid_t, i), options->settings.bpf.follow_children,
                               !options->settings.bpf.injects, error))
            return false;
    }
    struct capture_settings settings = options->settings;
    settings.bpf.links_to_threads = any_main_thread_has_exited(options->pids);
    settings.bpf.is_small_job = is_one_small_process(options->pids);
    run->output = check_proc_is_ours(error) ? output_open(options, error) : NULL;
    catch_stop_signals(run);
    if (run->output && options->has_top && !(run->view = live_view_new(options, error)))
        return false;
    if (!options->command && !options->has_top)
        log_allow_progress();
    run->capture = run->output && open_server(run, error) ? capture_new(settings, error) : NULL;
    if (!run->capture)
        return false;
    run->results = results_new(options, run->capture, run->output, run->view);
    run->lifecycle = lifecycle_new(run->loop, run->capture,
                                   (struct lifecycle_hooks){run, on_attached, on_killed, on_ended});
    if (!options->command)
        return options->warm_up_seconds ? start_warm_up(run)
                                        : lifecycle_attach(run->lifecycle, options->pids, error);

    run->launch = launch_start((struct launch_request){options->command, !options->output,
                                                       options->settings.bpf.injects, &run->ignored_signals},
                               error);
    if (!run->launch)
        return false;
    (options->warm_up_seconds ? lifecycle_await_exit : lifecycle_await)(run->lifecycle, run->launch);
    /* This ends the run if the command never starts Python. Attaching restarts the timer. */
    if (options->duration_seconds)
        arm(run->deadline, MAX(options->duration_seconds, 1));
    return !options->warm_up_seconds || start_warm_up(run);
}

static void write_result(struct run *run)
{
    struct run_ending ending = {run->was_stopped, run->target_has_ended, run->error != NULL};
    log_info("stopping, because %s", ending.has_failed         ? "of an error"
                                     : ending.target_has_ended ? "the target has ended"
                                     : ending.was_stopped      ? "of a signal"
                                                               : "the duration has passed");
    run->fallback_summary = results_write_last(run->results, run->lifecycle, ending);
    run->check_status = results_check_status(run->results);
}

static void detach(struct run *run)
{
    g_clear_pointer(&run->results, results_free);
    g_clear_pointer(&run->lifecycle, lifecycle_free);
    g_clear_pointer(&run->capture, capture_free);
}

/* Waits until the result is written. That can take for ever, so the profiler must have detached first. */
static void await_result(struct run *run)
{
    GError *error = NULL;
    /*
     * sudo forwards a signal that the terminal has already sent, so all signals so far count as one request.
     */
    unsigned earlier = stop_signals_count(), requests = run->was_stopped || earlier;
    while (output_wait_briefly(run->output, requests + stop_signals_count() - earlier)) {
        /*
         * A launched wrapper that is still being traced would otherwise stay stopped at its next signal or
         * exec.
         */
        if (run->launch && launch_advance(run->launch) == LAUNCH_LOADED)
            launch_release(run->launch);
    }
    if (output_finish(run->output, &error))
        return;
    /* Print the summary, so that a full disk does not lose everything from hours of profiling. */
    if (run->fallback_summary && !error_is(error, ERROR_CLOSED_PIPE))
        log_text(run->fallback_summary);
    stop(run, error);
}

static bool has_terminal(void)
{
    scoped_fd terminal = open("/dev/tty", O_RDONLY | O_CLOEXEC);
    return terminal >= 0;
}

/* Waits for the launched command if necessary. Returns its exit status, or 0 if it is left running. */
static int finish_launched_command(struct run *run)
{
    if (run->target_has_ended)
        return launch_wait(run->launch);
    if (launch_advance(run->launch) == LAUNCH_EXITED)
        return launch_wait(run->launch);
    /*
     * On a shared terminal the profiler must wait. Ctrl-C has reached the command too, and sudo would send
     * the command SIGHUP as soon as the profiler exits.
     */
    bool must_stay = has_terminal() && (run->was_interrupted || sudo_user());
    if (!error_is(run->error, ERROR_CLOSED_PIPE))
        log_line(must_stay ? "waiting for the command, process %d, which shares this terminal"
                           : "the command is still running as process %d",
                 launch_pid(run->launch));
    if (!must_stay)
        return 0;
    launch_release(run->launch);
    signal(SIGTERM, SIG_DFL);
    signal(SIGQUIT, SIG_DFL);
    return launch_wait(run->launch);
}

static void explain_no_result(const struct run *run, GError **error)
{
    const struct options *options = run->options;
    if (run->is_warming_up)
        fail_as(error, ERROR_TOO_SHORT,
                "the run ended during the warm-up, so nothing was recorded; shorten --warm-up");
    else if (!options->command)
        fail(error, "the target's Python exited before pyheapbpf could attach; attach while it runs");
    else if (options->settings.bpf.follow_children)
        fail(error, "%s never ran Python; give a command that does", options->command[0]);
    else
        fail(error,
             "%s never became Python; leave out --no-children, or end a wrapper with `exec python ...`",
             options->command[0]);
}

/* A launched command's own failure comes first, and then the profiler's. A check never passes without a
 * result. */
static int exit_status(const struct run *run, int command_status)
{
    bool has_failed = run->error && !error_is(run->error, ERROR_CLOSED_PIPE);
    if (command_status && (run->target_has_ended || !has_failed))
        return command_status;
    if (has_failed && !(error_is(run->error, ERROR_TOO_SHORT) && has_limits(&run->options->limits)))
        return EXIT_FAILURE;
    return run->check_status;
}

int profile_command(const struct options *options, GError **error)
{
    scoped(run) run = g_new(struct run, 1);
    *run = (struct run){
        .options = options,
        .check_status = has_limits(&options->limits) ? EXIT_CHECK_UNDECIDED : 0,
        .loop = event_base_new(),
        .events = g_ptr_array_new_with_free_func((GDestroyNotify)event_free),
        .stop_events = g_ptr_array_new_with_free_func((GDestroyNotify)event_free),
    };
    run->deadline = new_event(run, -1, 0, on_stop);
    catch_signals(run);
    if (start(run))
        event_base_dispatch(run->loop);
    g_ptr_array_set_size(run->stop_events, 0);
    g_clear_pointer(&run->server, server_free);

    bool has_result = run->has_attached && !error_is(run->error, ERROR_CLOSED_PIPE);
    if (has_result)
        write_result(run);
    else if (!run->error)
        explain_no_result(run, &run->error);
    detach(run);
    /* The view keeps showing a target that has ended, until the user has read it. */
    if (run->view && has_result && run->target_has_ended)
        live_view_wait(run->view);
    g_clear_pointer(&run->view, live_view_free);
    if (has_result)
        await_result(run);
    int status = exit_status(run, run->launch ? finish_launched_command(run) : 0);
    if (run->error && !error_is(run->error, ERROR_CLOSED_PIPE))
        g_propagate_error(error, g_steal_pointer(&run->error));
    return status;
}
