#include "cli/profile_command.h"

#include <fcntl.h>
#include <math.h>
#include <signal.h>

#include "base/log.h"
#include "base/sudo_user.h"
#include "capture/find_python.h"
#include "capture/lifecycle.h"
#include "cli/notes.h"
#include "cli/output.h"
#include "cli/scan_command.h"
#include "cli/server.h"
#include "cli/stop_signals.h"
#include "cli/terminal.h"

#define TICK_SECONDS 0.25
/* A snapshot that is due this close to the end would only repeat the last one. */
#define END_MARGIN_SECONDS 0.05
/* With -d alone, how many scans come before the last. Two could not tell a leak from a moment's use. */
#define EARLIER_SCANS 4

struct run {
    const struct options *options;
    struct event_base *loop;
    GPtrArray *events, *stop_events;
    struct event *deadline;
    struct output *output;
    struct capture *capture;
    struct lifecycle *lifecycle;
    struct launch *launch;
    struct scanner *scanner;  /* NULL unless the view is holders */
    struct server *server;    /* with --listen */
    GBytes *fallback_summary; /* for stderr, should the result not be written */
    struct totals told;
    int64_t told_kills;
    sigset_t ignored_signals;
    bool has_attached, has_explained_empty, has_skipped_scan, was_stopped, was_interrupted, target_has_ended;
    GError *error;
};

static void run_free(struct run *run)
{
    server_free(run->server);
    output_free(run->output);
    scanner_free(run->scanner);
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

/* Takes the error. The first one stands. */
static void stop(struct run *run, GError *error)
{
    if (error && !run->error)
        run->error = g_steal_pointer(&error);
    g_clear_error(&error);
    event_base_loopbreak(run->loop);
}

static void on_stop(evutil_socket_t signal, short what G_GNUC_UNUSED, void *context)
{
    struct run *run = context;
    run->was_stopped = signal > 0;
    run->was_interrupted = signal == SIGINT;
    stop(run, NULL);
}

static bool shows_summary(const struct run *run)
{
    return run->options->format == &summary_format && output_is_terminal(run->output);
}

static bool shows_verdicts(const struct run *run)
{
    return shows_summary(run) && run->options->view == VIEW_LIVE && log_is_terminal();
}

static struct snapshot *take_snapshot(struct run *run, enum snapshot_reason reason)
{
    struct snapshot *snapshot = capture_snapshot(run->capture, reason);
    if (run->scanner && scanner_holders(run->scanner))
        snapshot_set_holders(snapshot, scanner_holders(run->scanner));
    note_kill(snapshot, &run->told_kills);
    return snapshot;
}

static struct snapshot *take_preview(void *run)
{
    return take_snapshot(run, SNAPSHOT_PREVIEW);
}

static bool awaits_first_scan(const struct run *run)
{
    return run->scanner && !scanner_holders(run->scanner);
}

static void write_snapshot(struct run *run)
{
    scoped(snapshot) snapshot = take_snapshot(run, SNAPSHOT_INTERVAL);
    output_write(run->output, snapshot);
    if (output_reader_is_gone(run->output))
        return;
    if (!shows_verdicts(run) && snapshot->gpu)
        note_gpus(snapshot, run->options->view);
    else if (!shows_verdicts(run))
        (run->scanner ? note_holders : note_breakdown)(snapshot);
    note_losses(&snapshot->totals, &run->told);
    if (!run->has_explained_empty && !run->scanner && !snapshot->gpu)
        note_why_empty(snapshot, run->options->view);
    run->has_explained_empty = !snapshot->totals.bytes[run->options->view];
}

static void on_killed(void *context)
{
    struct run *run = context;
    if (output_takes_several(run->output) && !awaits_first_scan(run) && output_admits(run->output, true))
        write_snapshot(run);
    else
        snapshot_free(take_snapshot(run, SNAPSHOT_INTERVAL));
}

static void on_asked(evutil_socket_t signal G_GNUC_UNUSED, short what G_GNUC_UNUSED, void *context)
{
    struct run *run = context;
    g_autoptr(GError) error = NULL;
    if (!run->has_attached || awaits_first_scan(run))
        log_line("note: SIGUSR1 came before there was anything to write");
    else if (!output_start_series(run->output, &error))
        log_line("warning: SIGUSR1 is ignored: %s", error->message);
    else if (output_admits(run->output, true))
        write_snapshot(run);
}

/* A scan that is under way has frames that nothing could mark. */
static void gc_if_due(struct run *run)
{
    if ((run->scanner && scanner_is_busy(run->scanner)) || !capture_wants_gc(run->capture))
        return;
    scoped(marks) marks = marks_new();
    if (run->scanner)
        scanner_mark(run->scanner, marks);
    capture_gc(run->capture, marks);
}

static void on_tick(evutil_socket_t fd G_GNUC_UNUSED, short what G_GNUC_UNUSED, void *context)
{
    struct run *run = context;
    if (run->scanner && scanner_collect(run->scanner) && run->options->interval_seconds &&
        output_admits(run->output, false))
        write_snapshot(run);
    gc_if_due(run);
    /* A launched command has the terminal to itself. */
    bool has_status = !run->launch && log_is_terminal();
    if (output_reader_is_gone(run->output)) {
        GError *error = NULL;
        fail_as(&error, ERROR_CLOSED_PIPE, "the reader has gone");
        stop(run, error);
    } else if (has_status && run->scanner && scanner_is_busy(run->scanner)) {
        note_scan_progress(scanner_status(run->scanner), true);
    } else if (has_status) {
        struct totals totals = capture_totals(run->capture);
        note_status(&totals, capture_slowdown(run->capture), capture_seconds(run->capture));
    }
}

/* Takes the blocks. */
static void start_scan(struct run *run, GHashTable *sampled_blocks)
{
    scanner_start(run->scanner, capture_processes(run->capture), sampled_blocks);
}

/* With holders, it starts a scan, and the snapshot comes at the end of that. */
static void on_interval(evutil_socket_t fd, short what, void *context)
{
    struct run *run = context;
    double duration = run->options->duration_seconds;
    if (duration && capture_seconds(run->capture) > duration - END_MARGIN_SECONDS)
        return;
    if (!run->scanner) {
        if (output_admits(run->output, false))
            write_snapshot(run);
        return;
    }
    on_tick(fd, what, run);
    if (!scanner_is_busy(run->scanner)) {
        start_scan(run, capture_sampled_blocks(run->capture));
    } else if (run->options->interval_seconds && !run->has_skipped_scan) {
        log_line("note: a scan takes longer than the interval, so snapshots come less often");
        run->has_skipped_scan = true;
    }
}

static void on_attached(void *context)
{
    struct run *run = context;
    const struct options *options = run->options;
    run->has_attached = true;
    event_base_update_cache_time(run->loop);
    if (options->duration_seconds)
        arm(run->deadline, options->duration_seconds);
    else if (output_is_pipe(run->output))
        log_line("note: Ctrl-C would also end the reader of this pipe; use -d, or stop with `sudo kill %d`",
                 getpid());
    if (options->interval_seconds || options->shows_holders)
        arm(new_event(run, -1, EV_PERSIST, on_interval), options->interval_seconds
                                                             ? options->interval_seconds
                                                             : options->duration_seconds / EARLIER_SCANS);
    if (options->shows_holders) {
        run->scanner = scanner_new(options->settings.merges_workers);
        start_scan(run, NULL);
    }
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
    event_add(new_event(run, SIGUSR1, EV_SIGNAL | EV_PERSIST, on_asked), NULL);
    signal(SIGPIPE, SIG_IGN);
    signal(SIGCHLD, SIG_DFL);
}

/* Until this call they end the process at once, which is right while it waits to open a pipe. */
static void catch_stop_signals(struct run *run)
{
    /* libevent puts these handlers back when its events are freed, so no signal finds the default action. */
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
    run->server = server_new(
        run->loop, &options->listen,
        (struct report_options){options->view, options->shows_holders, .shows_gpu = options->shows_gpu},
        (struct server_hooks){run, take_preview}, error);
    return run->server != NULL;
}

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
    run->output = check_proc_is_ours(error) ? output_open(options, error) : NULL;
    catch_stop_signals(run);
    run->capture = run->output && open_server(run, error) ? capture_new(settings, error) : NULL;
    if (!run->capture)
        return false;
    run->lifecycle = lifecycle_new(run->loop, run->capture,
                                   (struct lifecycle_hooks){run, on_attached, on_killed, on_ended});
    if (!options->command)
        return lifecycle_attach(run->lifecycle, options->pids, error);

    run->launch = launch_start((struct launch_request){options->command, !options->output,
                                                       options->settings.bpf.injects, &run->ignored_signals},
                               error);
    if (!run->launch)
        return false;
    lifecycle_await(run->lifecycle, run->launch);
    /* In case it never becomes Python. Attaching starts the time again. */
    if (options->duration_seconds)
        arm(run->deadline, MAX(options->duration_seconds, 1));
    return true;
}

static void note_end(struct run *run, const struct snapshot *snapshot, bool has_summary)
{
    lifecycle_print_notices(run->lifecycle);
    if (!has_summary)
        note_kill(snapshot, &run->told_kills);
    struct job_stats stats = capture_job_stats(run->capture);
    note_processes(&stats);
    note_slowdown(capture_slowdown(run->capture));
    enum image_state state = capture_status(run->capture).ending;
    enum view view = run->options->view;
    if (!run->scanner)
        note_ending(snapshot, view, state == IMAGE_RUNNING && run->target_has_ended ? IMAGE_EXITING : state);
    if (!run->scanner && !snapshot->gpu) {
        note_result(snapshot, view, has_summary);
    } else if (!has_summary && (!log_is_terminal() || view != VIEW_LIVE)) {
        if (snapshot->gpu)
            note_gpus(snapshot, view);
        else
            note_holders(snapshot);
        note_native(snapshot);
    }
    note_losses(&snapshot->totals, &(struct totals){0});
}

/* The probes are out by the time of the last scan. A signal during the first leaves that as it is. */
static struct snapshot *last_snapshot(struct run *run)
{
    g_autoptr(GHashTable) sampled_blocks = run->scanner ? capture_sampled_blocks(run->capture) : NULL;
    struct snapshot *snapshot = capture_snapshot(run->capture, SNAPSHOT_LAST);
    if (!run->scanner)
        return snapshot;
    scanner_collect(run->scanner);
    bool is_first = !scanner_holders(run->scanner);
    bool is_over = run->target_has_ended || run->error || (is_first && run->was_stopped);
    if (is_over || !is_first)
        scanner_cancel(run->scanner);
    if (await_scan(run->scanner) && !is_over) {
        if (run->was_stopped)
            log_line("scanning once more; press Ctrl-C again to use the previous scan instead");
        start_scan(run, g_steal_pointer(&sampled_blocks));
        await_scan(run->scanner);
    }
    snapshot->time_us = g_get_real_time();
    snapshot_set_holders(snapshot, scanner_holders(run->scanner));
    return snapshot;
}

static void write_result(struct run *run)
{
    scoped(snapshot) snapshot = last_snapshot(run);
    /* The summary fills the screen, so it comes last. */
    bool is_on_screen = shows_summary(run);
    if (is_on_screen)
        note_end(run, snapshot, shows_verdicts(run));
    bool reader_is_gone = output_reader_is_gone(run->output);
    output_write_last(run->output, snapshot);
    if (is_on_screen || reader_is_gone)
        return;
    note_end(run, snapshot, false);
    run->fallback_summary = render_summary_for_stderr(snapshot, run->options);
    if (log_is_terminal()) {
        log_text(run->fallback_summary);
        g_clear_pointer(&run->fallback_summary, g_bytes_unref);
    }
}

static void detach(struct run *run)
{
    g_clear_pointer(&run->scanner, scanner_free);
    g_clear_pointer(&run->lifecycle, lifecycle_free);
    g_clear_pointer(&run->capture, capture_free);
}

/* Only after the detach, since it can take for ever. */
static void await_result(struct run *run)
{
    GError *error = NULL;
    /* sudo repeats a signal from the terminal, so all that have come so far are one request. */
    unsigned earlier = stop_signals_count(), requests = run->was_stopped || earlier;
    while (output_wait_briefly(run->output, requests + stop_signals_count() - earlier)) {
        /* A wrapper that is still traced would wait at its next signal. */
        if (run->launch && launch_advance(run->launch) == LAUNCH_LOADED)
            launch_release(run->launch);
    }
    if (output_finish(run->output, &error))
        return;
    /* Hours of watching should not be lost whole to a full disk. */
    if (run->fallback_summary && !error_is(error, ERROR_CLOSED_PIPE))
        log_text(run->fallback_summary);
    stop(run, error);
}

static bool has_terminal(void)
{
    scoped_fd terminal = open("/dev/tty", O_RDONLY | O_CLOEXEC);
    return terminal >= 0;
}

/* The command's status, or 0 if it is left running. */
static int part_with_command(struct run *run)
{
    if (run->target_has_ended)
        return launch_wait(run->launch);
    if (launch_advance(run->launch) == LAUNCH_EXITED)
        return launch_wait(run->launch);
    /* Ctrl-C has reached the command too; and sudo would hang up on it as soon as we exit. */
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

static void explain_no_python(const struct options *options, GError **error)
{
    if (!options->command)
        fail(error, "the target's Python exited before pyheapbpf could attach; attach while it runs");
    else if (options->settings.bpf.follow_children)
        fail(error, "%s never ran Python; give a command that does", options->command[0]);
    else
        fail(error,
             "%s never became Python; leave out --no-children, or end a wrapper with `exec python ...`",
             options->command[0]);
}

int profile_command(const struct options *options, GError **error)
{
    scoped(run) run = g_new(struct run, 1);
    *run = (struct run){
        .options = options,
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
        explain_no_python(options, &run->error);
    detach(run);
    if (has_result)
        await_result(run);
    int status = run->launch ? part_with_command(run) : 0;
    if (!run->error || error_is(run->error, ERROR_CLOSED_PIPE))
        return status;
    g_propagate_error(error, g_steal_pointer(&run->error));
    return run->target_has_ended && status ? status : EXIT_FAILURE;
}
