#include "inject/ptrace_stop.h"

#include <assert.h>
#include <errno.h>
#include <sched.h>
#include <signal.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/ptrace.h>
#include <sys/stat.h>
#include <sys/wait.h>

#include "base/blocking.h"
#include "base/log.h"
#include "base/privilege.h"
#include "base/thread.h"

/*
 * How long an attempt waits for all threads to stop. A thread that is waiting for a disk or a processor keeps
 * the others paused only this long. The timeout doubles with each attempt, up to the maximum.
 */
#define FIRST_TIMEOUT_US 8000
#define TIMEOUT_US_MAX 500000
#define RETRY_LIMIT_US (5LL * G_USEC_PER_SEC)
/*
 * How long ptrace_stop_let_run() waits. The thread may be unable to run, for example in a frozen cgroup.
 * Giving up is safe, because the system call stub finishes without the profiler.
 */
#define RUN_TIMEOUT_US (2LL * G_USEC_PER_SEC)
/*
 * In a process with more threads than this, sleeping threads are left in their system calls and not stopped.
 */
#define STOPPED_THREADS_MAX 64
#define POLL_US 20
#define POLLS_PER_WAIT 32
#define LATE_POLL_US 200
#define LATE_STOP_US_MAX 250000
#define REAP_PERIOD_US 20000

struct attempt {
    struct ptrace_stop stop;
    struct ptrace_stop_request request;
    gint64 timeout_us;
    gint64 stopped_us; /* the monotonic time at which the pause began; 0 if it has not */
    gint64 paused_us;  /* the length of the pause */
    GError *error;
    GAsyncQueue *done; /* the tracer thread pushes its thread id here when it finishes */
};

static pid_t parse_tracer_pid(const GString *status)
{
    g_autofree char *tracer = status_field(status, "TracerPid");
    return (pid_t)g_ascii_strtoll(tracer, NULL, 10);
}

pid_t ptrace_stop_tracer(const struct process *process)
{
    g_autoptr(GString) status = process_entry(process, "status");
    return parse_tracer_pid(status);
}

static struct stopped_thread *thread_at(const struct ptrace_stop *stop, guint index)
{
    return &g_array_index(stop->threads, struct stopped_thread, index);
}

static GString *thread_status(const struct process *process, pid_t tid)
{
    g_autofree char *entry = g_strdup_printf("task/%d/status", tid);
    return process_entry(process, entry);
}

static bool refuse_traced(pid_t pid, pid_t tracer, GError **error)
{
    return fail(
        error,
        "process %d is being traced by process %d, which may be a debugger or strace; end the tracer first",
        pid, tracer);
}

static bool refuse_seccomp(pid_t pid, int cause, GError **error)
{
    return fail(
        error,
        "process %d has a seccomp filter that cannot be suspended: %s; run pyheapbpf with CAP_SYS_ADMIN and "
        "with no seccomp filter of its own (for example, from outside the container)",
        pid, g_strerror(cause));
}

static bool refuse_forbidden(pid_t pid, int cause, GError **error)
{
    return fail(error,
                "cannot pause process %d: ptrace: %s; run pyheapbpf with CAP_SYS_PTRACE and with the sysctl "
                "kernel.yama.ptrace_scope below 3",
                pid, g_strerror(cause));
}

static bool refuse_unstopped(const struct ptrace_stop *stop, GError **error)
{
    return fail_as(error, ERROR_BUSY,
                   "cannot pause process %d, because one of its threads does not stop (it may be waiting for "
                   "a disk); try again later",
                   stop->process->pid);
}

static bool check_waits(const struct process *process, GError **error)
{
    pid_t tid = machine_thread_in_unrestartable_call(process);
    return !tid ||
           fail_as(error, ERROR_BUSY,
                   "cannot pause process %d, because thread %d waits on a System V semaphore or on a socket "
                   "that may have a timeout, and on this processor the pause would end that wait; try again "
                   "later",
                   process->pid, tid);
}

/*
 * Handles a failed PTRACE_SEIZE. Returns true if the thread has simply exited, and otherwise sets `error` to
 * the reason.
 */
static bool check_seize_failure(const struct ptrace_stop *stop, pid_t tid, int cause, GError **error)
{
    pid_t pid = stop->process->pid;
    g_autoptr(GString) status = thread_status(stop->process, tid);
    g_autofree char *state = status_field(status, "State");
    if (cause == ESRCH || strchr("ZX", *state))
        return true;
    /*
     * A thread that calls exec takes over the leader's id, so a new id can name a thread that is already
     * seized.
     */
    if (parse_tracer_pid(status) == gettid())
        return fail_as(error, ERROR_BUSY, "process %d is starting another program (exec); try again", pid);
    if (parse_tracer_pid(status))
        return refuse_traced(pid, parse_tracer_pid(status), error);
    return (stop->suspends_seccomp ? refuse_seccomp : refuse_forbidden)(pid, cause, error);
}

static bool is_known(const struct ptrace_stop *stop, pid_t tid)
{
    for (guint i = 0; i < stop->threads->len; i++) {
        if (thread_at(stop, i)->tid == tid)
            return true;
    }
    return false;
}

/* Seizes the listed threads that are not yet traced, and then interrupts them. Returns false on a refusal. */
static bool seize_new_threads(struct attempt *attempt, const GArray *tids)
{
    struct ptrace_stop *stop = &attempt->stop;
    guint known = stop->threads->len;
    long options = stop->suspends_seccomp ? PTRACE_O_SUSPEND_SECCOMP : 0;
    for (guint i = 0; i < tids->len; i++) {
        struct stopped_thread thread = {.tid = g_array_index(tids, pid_t, i)};
        if (g_hash_table_contains(stop->sleepers.tids, GINT_TO_POINTER(thread.tid)) ||
            (known && is_known(stop, thread.tid)))
            continue;
        thread.has_exited = ptrace(PTRACE_SEIZE, thread.tid, 0, options) != 0;
        if (thread.has_exited && !check_seize_failure(stop, thread.tid, errno, &attempt->error))
            return false;
        /* The thread may have exited since it was listed, and another process may have been given its id. */
        thread.has_exited |= tgkill(stop->process->pid, thread.tid, 0) != 0 && errno == ESRCH;
        g_array_append_val(stop->threads, thread);
    }
    if (!known)
        attempt->stopped_us = g_get_monotonic_time();
    for (guint i = known; i < stop->threads->len; i++) {
        struct stopped_thread *thread = thread_at(stop, i);
        if (thread->has_exited)
            continue;
        thread->before = machine_blocked_call(stop->process, thread->tid);
        ptrace(PTRACE_INTERRUPT, thread->tid, 0, 0);
    }
    return true;
}

/* Updates the thread's state without waiting, and returns whether it has stopped or exited. */
static bool poll_stopped_or_exited(struct stopped_thread *thread)
{
    if (thread->is_stopped || thread->has_exited)
        return true;
    siginfo_t cause;
    thread->is_stopped = ptrace(PTRACE_GETSIGINFO, thread->tid, 0, &cause) == 0;
    if (!thread->is_stopped)
        return thread->has_exited = tracee_has_exited(thread->tid);
    thread->signal = cause.si_code >> 8 == PTRACE_EVENT_STOP ? 0 : cause.si_signo;
    machine_restart_interrupted_call(thread->tid, &thread->before);
    return true;
}

/* The tracer has real-time priority, so on a single slow processor, frequent polls would starve the target.
 */
static void sleep_between_polls(gint64 since_us)
{
    g_usleep(MAX(POLL_US, (g_get_monotonic_time() - since_us) / POLLS_PER_WAIT));
}

static guint count_running(const struct ptrace_stop *stop)
{
    guint count = 0;
    for (guint i = 0; i < stop->threads->len; i++)
        count += !poll_stopped_or_exited(thread_at(stop, i));
    return count;
}

/*
 * Reading /proc/PID/task can skip threads while other threads exit, so this checks the listing against the
 * kernel's thread count, which is the directory's link count minus two.
 */
static bool is_complete_listing(const struct process *process, const GArray *tids)
{
    struct stat directory;
    return fstatat(process->directory_fd, "task", &directory, 0) == 0 && directory.st_nlink == tids->len + 2;
}

/*
 * In a process with many threads, holds the sleeping ones in their system calls. The first live thread is
 * left out, so that it is stopped and the work has a thread to use.
 */
static bool hold_sleepers(struct attempt *attempt)
{
    struct ptrace_stop *stop = &attempt->stop;
    g_autoptr(GArray) tids = process_threads(stop->process);
    if (tids->len <= STOPPED_THREADS_MAX)
        return true;
    pid_t first = process_live_thread(stop->process);
    for (guint i = tids->len; i > 0; i--) {
        if (g_array_index(tids, pid_t, i - 1) == first)
            g_array_remove_index(tids, i - 1);
    }
    return sleeping_threads_hold(&stop->sleepers, stop->process, tids) ||
           refuse_unstopped(stop, &attempt->error);
}

/*
 * Stops every thread that is not held asleep. A running thread can start others, so this lists the threads
 * again until a listing shows no new one.
 */
static bool stop_all(struct attempt *attempt)
{
    struct ptrace_stop *stop = &attempt->stop;
    for (bool is_complete = false; !is_complete && process_has_memory(stop->process);) {
        guint known = stop->threads->len;
        g_autoptr(GArray) tids = process_threads(stop->process);
        if (!seize_new_threads(attempt, tids))
            return false;
        is_complete = known == stop->threads->len && is_complete_listing(stop->process, tids);
        bool is_late = false;
        for (; !is_complete && !is_late; sleep_between_polls(attempt->stopped_us)) {
            is_late = g_get_monotonic_time() - attempt->stopped_us > attempt->timeout_us;
            if (!count_running(stop))
                break;
        }
        if (is_late)
            return refuse_unstopped(stop, &attempt->error);
    }
    for (guint i = stop->threads->len; i > 0; i--) {
        if (!thread_at(stop, i - 1)->is_stopped)
            g_array_remove_index(stop->threads, i - 1);
    }
    return (stop->threads->len && process_has_memory(stop->process)) ||
           fail_as(&attempt->error, ERROR_NO_PROCESS,
                   "process %d has exited or has started another program (exec)", stop->process->pid);
}

/* Detaches the threads that have stopped, and forgets them and those that have exited. */
static void release_stopped(struct ptrace_stop *stop)
{
    guint late = 0;
    for (guint i = 0; i < stop->threads->len; i++) {
        struct stopped_thread *thread = thread_at(stop, i);
        if (!poll_stopped_or_exited(thread))
            *thread_at(stop, late++) = *thread;
        else if (thread->is_stopped)
            ptrace(PTRACE_DETACH, thread->tid, 0, (long)thread->signal);
    }
    g_array_set_size(stop->threads, late);
}

/*
 * Ends the pause. A thread that was interrupted and has not stopped yet could see EINTR unless its stop is
 * handled, so this waits a little for those, if that holds up no sleeping thread. The kernel detaches the
 * rest when the tracer thread exits.
 */
static void release_all(struct attempt *attempt)
{
    struct ptrace_stop *stop = &attempt->stop;
    release_stopped(stop);
    gint64 released_us = g_get_monotonic_time();
    attempt->paused_us = attempt->stopped_us ? released_us - attempt->stopped_us : 0;
    while (attempt->stopped_us && stop->threads->len && !g_hash_table_size(stop->sleepers.tids) &&
           g_get_monotonic_time() - released_us < LATE_STOP_US_MAX) {
        g_usleep(LATE_POLL_US);
        release_stopped(stop);
    }
}

/*
 * Returns whether the process was killed during the pause. The work's error is misleading in that case, so
 * the caller retries, and the next attempt reports that the process has exited.
 */
static bool was_killed(const struct ptrace_stop *stop)
{
    siginfo_t cause;
    return ptrace(PTRACE_GETSIGINFO, thread_at(stop, 0)->tid, 0, &cause) != 0;
}

static gpointer run_tracer(gpointer context)
{
    struct attempt *attempt = context;
    thread_block_signals();
    /*
     * Without real-time priority, each thread that is released could preempt this one while the others are
     * still stopped.
     */
    sched_setscheduler(0, SCHED_FIFO, &(struct sched_param){1});
    prctl(PR_SET_TIMERSLACK, 1);
    if (check_waits(attempt->stop.process, &attempt->error) && hold_sleepers(attempt) && stop_all(attempt) &&
        !attempt->request.work(&attempt->stop, attempt->request.context, &attempt->error) &&
        was_killed(&attempt->stop))
        attempt->error->code = ERROR_BUSY;
    release_all(attempt);
    g_async_queue_push(attempt->done, GINT_TO_POINTER(gettid()));
    return NULL;
}

/*
 * Reaps traced threads that have exited, to prevent a deadlock. An exec in the target waits until the threads
 * that it killed are reaped, and the tracer thread's PTRACE_SEIZE waits for that exec.
 */
static void reap_threads(const struct process *process)
{
    g_autoptr(GArray) tids = process_threads(process);
    for (guint i = 0; i < tids->len; i++) {
        pid_t tid = g_array_index(tids, pid_t, i);
        if (tid != process->pid && tracee_has_exited(tid))
            waitpid(tid, NULL, WNOHANG | __WALL);
    }
}

static void make_attempt(struct attempt *attempt)
{
    attempt->stop.threads = g_array_new(FALSE, FALSE, sizeof(struct stopped_thread));
    struct sleeping_threads *sleepers = &attempt->stop.sleepers;
    *sleepers = (struct sleeping_threads){g_hash_table_new(NULL, NULL),
                                          g_array_new(FALSE, FALSE, sizeof(struct resume_point))};
    attempt->done = g_async_queue_new();
    GThread *tracer = g_thread_new("tracer", run_tracer, attempt);
    gpointer tracer_id;
    while (!(tracer_id = g_async_queue_timeout_pop(attempt->done, REAP_PERIOD_US)))
        reap_threads(attempt->stop.process);
    g_thread_join(tracer);
    /* The join returns shortly before the kernel has detached the tracer thread's remaining tracees. */
    while (tgkill(getpid(), GPOINTER_TO_INT(tracer_id), 0) == 0)
        g_usleep(POLL_US);
    /* A sleeping thread that woke during the pause stayed stopped until the tracer thread had exited. */
    if (g_hash_table_size(sleepers->tids) && attempt->stopped_us)
        attempt->paused_us = g_get_monotonic_time() - attempt->stopped_us;
    g_hash_table_unref(sleepers->tids);
    g_array_unref(sleepers->resume_points);
    g_async_queue_unref(attempt->done);
    g_array_unref(attempt->stop.threads);
}

static bool has_seccomp(const struct process *process)
{
    g_autoptr(GArray) tids = process_threads(process);
    for (guint i = 0; i < tids->len; i++) {
        g_autoptr(GString) status = thread_status(process, g_array_index(tids, pid_t, i));
        g_autofree char *mode = status_field(status, "Seccomp");
        if (g_ascii_strtoll(mode, NULL, 10))
            return true;
    }
    return false;
}

bool ptrace_stop_check(const struct process *process, GError **error)
{
    g_autoptr(GArray) tids = process_threads(process);
    for (guint i = 0; i < tids->len; i++) {
        g_autoptr(GString) status = thread_status(process, g_array_index(tids, pid_t, i));
        if (parse_tracer_pid(status))
            return refuse_traced(process->pid, parse_tracer_pid(status), error);
    }
    if (has_seccomp(process) && (!has_capability(CAP_SYS_ADMIN) || prctl(PR_GET_SECCOMP) != 0))
        return refuse_seccomp(process->pid, EPERM, error);
    /* On a process that is not traced this call fails with ESRCH, unless ptrace itself is forbidden. */
    return ptrace(PTRACE_GETSIGINFO, process->pid, 0, NULL) == 0 || errno == ESRCH ||
           refuse_forbidden(process->pid, errno, error);
}

bool ptrace_stop_run(const struct process *process, struct ptrace_stop_request request,
                     double *paused_seconds, GError **error)
{
    assert_may_block();
    gint64 deadline_us = g_get_monotonic_time() + RETRY_LIMIT_US;
    *paused_seconds = 0;
    for (gint64 timeout_us = FIRST_TIMEOUT_US;; timeout_us = MIN(2 * timeout_us, TIMEOUT_US_MAX)) {
        struct attempt attempt = {
            .stop = {process, .suspends_seccomp = request.makes_system_calls && has_seccomp(process)},
            .request = request,
            .timeout_us = timeout_us,
        };
        make_attempt(&attempt);
        *paused_seconds = MAX(*paused_seconds, (double)attempt.paused_us / G_USEC_PER_SEC);
        if (!attempt.error)
            return true;
        if (!error_is(attempt.error, ERROR_BUSY) || g_get_monotonic_time() > deadline_us) {
            g_propagate_error(error, attempt.error);
            return false;
        }
        log_debug("retrying the pause of process %d: %s", process->pid, attempt.error->message);
        g_error_free(attempt.error);
        g_usleep(timeout_us);
    }
}

/* This uses ptrace because a kernel can be configured to refuse writes to code through /proc/PID/mem. */
bool ptrace_stop_write(const struct ptrace_stop *stop, uint64_t address, const void *data, size_t bytes)
{
    assert(stop->threads->len > 0);
    pid_t tid = thread_at(stop, 0)->tid;
    for (size_t done = 0; done < bytes; done += sizeof(long)) {
        errno = 0;
        long word = bytes - done < sizeof(long) ? ptrace(PTRACE_PEEKDATA, tid, address + done, 0) : 0;
        memcpy(&word, (const char *)data + done, MIN(bytes - done, sizeof(long)));
        if (errno || ptrace(PTRACE_POKEDATA, tid, address + done, word) != 0)
            return false;
    }
    return true;
}

GArray *ptrace_stop_resume_points(const struct ptrace_stop *stop)
{
    g_autoptr(GArray) points = g_array_copy(stop->sleepers.resume_points);
    for (guint i = 0; i < stop->threads->len; i++) {
        if (!machine_resume_points(stop->process, thread_at(stop, i)->tid, points))
            return NULL;
    }
    return g_steal_pointer(&points);
}

bool ptrace_stop_let_run(const struct ptrace_stop *stop, struct stopped_thread *thread,
                         bool (*is_done)(const void *context), const void *context)
{
    gint64 deadline_us = g_get_monotonic_time() + RUN_TIMEOUT_US;
    for (bool was_interrupted = false;
         !thread->has_exited && !process_has_exited(stop->process) && g_get_monotonic_time() < deadline_us;
         g_usleep(POLL_US)) {
        bool is_stopped_or_exited = poll_stopped_or_exited(thread), has_finished = is_done(context);
        if (is_stopped_or_exited && has_finished)
            return thread->is_stopped;
        if (thread->is_stopped && thread->signal && thread->signal != SIGSTOP)
            return false;
        if (thread->is_stopped) {
            ptrace(PTRACE_CONT, thread->tid, 0, (long)thread->signal);
            thread->is_stopped = false;
        } else if (has_finished && !was_interrupted) {
            was_interrupted = ptrace(PTRACE_INTERRUPT, thread->tid, 0, 0) == 0;
        }
    }
    return false;
}
