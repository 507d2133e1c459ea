#include "inject/sleeping_threads.h"

#include <signal.h>
#include <sys/ptrace.h>
#include <sys/wait.h>

/*
 * The most threads that are interrupted at once. Each waits for about as long as it takes to handle this
 * many.
 */
#define PENDING_MAX 16
#define POLL_US 20
#define WOKEN_CHECK_US 2000
#define NO_PROGRESS_US (G_USEC_PER_SEC / 4)
#define SYSTEM_CALL_STOP (SIGTRAP | 0x80)

/* A thread that was interrupted, and is not yet held or detached. */
struct pending_thread {
    pid_t tid;
    struct blocked_call before;
};

struct hold_request {
    struct sleeping_threads *sleepers;
    const struct process *process;
    GArray *pending; /* of struct pending_thread */
};

static bool seize_and_interrupt(const struct process *process, pid_t tid)
{
    if (ptrace(PTRACE_SEIZE, tid, 0, PTRACE_O_TRACESYSGOOD) != 0)
        return false;
    /*
     * If another process has been given the id since it was listed, that thread is not interrupted, and the
     * kernel detaches it when the tracer thread exits.
     */
    return tgkill(process->pid, tid, 0) == 0 && ptrace(PTRACE_INTERRUPT, tid, 0, 0) == 0;
}

/* Returns the signal that a stopped thread was about to receive, or 0 if it stopped for another reason. */
static long pending_signal(const siginfo_t *cause)
{
    return cause->si_code == SYSTEM_CALL_STOP || cause->si_code >> 8 == PTRACE_EVENT_STOP ? 0
                                                                                          : cause->si_signo;
}

/*
 * Handles the next stop of a pending thread, if it has stopped. A sleeping thread stops twice: when it is
 * interrupted, and again when it re-enters its system call. Any other thread is detached. Returns true once
 * the thread is held, detached or gone.
 */
static bool handle_stop(const struct hold_request *request, const struct pending_thread *thread)
{
    pid_t tid = thread->tid;
    siginfo_t cause;
    if (ptrace(PTRACE_GETSIGINFO, tid, 0, &cause) != 0)
        return tracee_has_exited(tid);
    bool is_interrupted = cause.si_code == (SIGTRAP | PTRACE_EVENT_STOP << 8);
    if (cause.si_code == SYSTEM_CALL_STOP) {
        if (machine_is_in_sleeping_call(tid) &&
            machine_resume_points(request->process, tid, request->sleepers->resume_points) &&
            ptrace(PTRACE_SYSCALL, tid, 0, 0) == 0) {
            g_hash_table_add(request->sleepers->tids, GINT_TO_POINTER(tid));
            return true;
        }
    } else {
        machine_restart_interrupted_call(tid, &thread->before);
        if (is_interrupted && machine_will_restart_call(tid) && machine_is_in_sleeping_call(tid))
            return ptrace(PTRACE_SYSCALL, tid, 0, 0) != 0;
    }
    ptrace(PTRACE_DETACH, tid, 0, pending_signal(&cause));
    return true;
}

static bool is_pending(const struct hold_request *request, pid_t tid)
{
    for (guint i = 0; i < request->pending->len; i++) {
        if (g_array_index(request->pending, struct pending_thread, i).tid == tid)
            return true;
    }
    return false;
}

static void remove_sleeper(struct sleeping_threads *sleepers, pid_t tid)
{
    g_hash_table_remove(sleepers->tids, GINT_TO_POINTER(tid));
    for (guint i = sleepers->resume_points->len; i > 0; i--) {
        if (g_array_index(sleepers->resume_points, struct resume_point, i - 1).tid == tid)
            g_array_remove_index_fast(sleepers->resume_points, i - 1);
    }
}

/*
 * Detaches the held threads whose system calls have returned. The pause stops them later, together with the
 * other running threads.
 */
static void release_woken(const struct hold_request *request)
{
    for (;;) {
        siginfo_t event = {0};
        if (waitid(P_ALL, 0, &event, WSTOPPED | WNOHANG | WNOWAIT | __WALL | __WNOTHREAD) != 0 ||
            !event.si_pid)
            return;
        if (is_pending(request, event.si_pid) || ptrace(PTRACE_DETACH, event.si_pid, 0, 0) != 0)
            return;
        remove_sleeper(request->sleepers, event.si_pid);
    }
}

bool sleeping_threads_hold(struct sleeping_threads *sleepers, const struct process *process,
                           const GArray *tids)
{
    g_autoptr(GArray) pending = g_array_new(FALSE, FALSE, sizeof(struct pending_thread));
    struct hold_request request = {sleepers, process, pending};
    gint64 progress_us = g_get_monotonic_time(), checked_us = progress_us;
    for (guint next = 0; next < tids->len || pending->len;) {
        /*
         * A pending thread's stop can hide a woken thread from waitid(), so a check counts as complete only
         * when no thread is pending. Until then, no more threads are interrupted.
         */
        bool is_check_due = g_get_monotonic_time() - checked_us >= WOKEN_CHECK_US;
        if (is_check_due)
            release_woken(&request);
        checked_us = is_check_due && !pending->len ? g_get_monotonic_time() : checked_us;
        for (; next < tids->len && pending->len < PENDING_MAX && !is_check_due; next++) {
            pid_t tid = g_array_index(tids, pid_t, next);
            struct pending_thread thread = {tid, machine_blocked_call(process, tid)};
            if (seize_and_interrupt(process, tid))
                g_array_append_val(pending, thread);
        }
        g_usleep(POLL_US);
        for (guint i = pending->len; i > 0; i--) {
            if (!handle_stop(&request, &g_array_index(pending, struct pending_thread, i - 1)))
                continue;
            g_array_remove_index_fast(pending, i - 1);
            progress_us = g_get_monotonic_time();
        }
        if (pending->len && g_get_monotonic_time() - progress_us > NO_PROGRESS_US)
            return false;
    }
    release_woken(&request);
    return true;
}

/*
 * WNOWAIT leaves the event in place. If a stop were consumed, its signal would be lost when the profiler
 * died.
 */
bool tracee_has_exited(pid_t tid)
{
    siginfo_t event = {0};
    return waitid(P_PID, tid, &event, WEXITED | WNOHANG | WNOWAIT | __WALL) != 0 ||
           (event.si_pid && event.si_code != CLD_TRAPPED);
}
