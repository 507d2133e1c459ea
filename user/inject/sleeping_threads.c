#include "inject/sleeping_threads.h"

#include <signal.h>
#include <sys/ptrace.h>
#include <sys/wait.h>

/* A thread waits for about as long as it takes to deal with this many. */
#define IN_HAND_MAX 16
#define POLL_US 20
#define WOKEN_CHECK_US 2000
#define NO_PROGRESS_US (G_USEC_PER_SEC / 4)
#define SYSTEM_CALL_STOP (SIGTRAP | 0x80)

struct hold_request {
    struct sleeping_threads *sleepers;
    const struct process *process;
    GArray *in_hand; /* of pid_t: threads that are about to stop */
};

static bool begin(const struct process *process, pid_t tid)
{
    if (ptrace(PTRACE_SEIZE, tid, 0, PTRACE_O_TRACESYSGOOD) != 0)
        return false;
    /* If its id has passed to a stranger since it was listed, that is let go when the tracer ends. */
    return tgkill(process->pid, tid, 0) == 0 && ptrace(PTRACE_INTERRUPT, tid, 0, 0) == 0;
}

/* The signal that a stopped thread was about to take; else 0. */
static long signal_of(const siginfo_t *cause)
{
    return cause->si_code == SYSTEM_CALL_STOP || cause->si_code >> 8 == PTRACE_EVENT_STOP ? 0
                                                                                          : cause->si_signo;
}

/* It stops once when it is interrupted, and again when it enters its call anew. Returns whether it is dealt
 * with. */
static bool advance(const struct hold_request *request, pid_t tid)
{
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
        machine_forgive_interruption(tid);
        if (is_interrupted && machine_will_restart_call(tid) && machine_is_in_sleeping_call(tid))
            return ptrace(PTRACE_SYSCALL, tid, 0, 0) != 0;
    }
    ptrace(PTRACE_DETACH, tid, 0, signal_of(&cause));
    return true;
}

static bool is_in_hand(const struct hold_request *request, pid_t tid)
{
    for (guint i = 0; i < request->in_hand->len; i++) {
        if (g_array_index(request->in_hand, pid_t, i) == tid)
            return true;
    }
    return false;
}

static void forget(struct sleeping_threads *sleepers, pid_t tid)
{
    g_hash_table_remove(sleepers->tids, GINT_TO_POINTER(tid));
    for (guint i = sleepers->resume_points->len; i > 0; i--) {
        if (g_array_index(sleepers->resume_points, struct resume_point, i - 1).tid == tid)
            g_array_remove_index_fast(sleepers->resume_points, i - 1);
    }
}

/* Lets go of the sleepers whose calls have returned. The halt stops them with the other threads that run. */
static void release_woken(const struct hold_request *request)
{
    for (;;) {
        siginfo_t event = {0};
        if (waitid(P_ALL, 0, &event, WSTOPPED | WNOHANG | WNOWAIT | __WALL | __WNOTHREAD) != 0 ||
            !event.si_pid)
            return;
        if (is_in_hand(request, event.si_pid) || ptrace(PTRACE_DETACH, event.si_pid, 0, 0) != 0)
            return;
        forget(request->sleepers, event.si_pid);
    }
}

bool sleeping_threads_hold(struct sleeping_threads *sleepers, const struct process *process,
                           const GArray *tids)
{
    g_autoptr(GArray) in_hand = g_array_new(FALSE, FALSE, sizeof(pid_t));
    struct hold_request request = {sleepers, process, in_hand};
    gint64 progress_us = g_get_monotonic_time(), checked_us = progress_us;
    for (guint next = 0; next < tids->len || in_hand->len;) {
        /* With none in hand, every thread that has stopped is a sleeper that has woken. */
        bool is_check_due = g_get_monotonic_time() - checked_us >= WOKEN_CHECK_US;
        if (is_check_due)
            release_woken(&request);
        checked_us = is_check_due && !in_hand->len ? g_get_monotonic_time() : checked_us;
        for (; next < tids->len && in_hand->len < IN_HAND_MAX && !is_check_due; next++) {
            if (begin(process, g_array_index(tids, pid_t, next)))
                g_array_append_val(in_hand, g_array_index(tids, pid_t, next));
        }
        g_usleep(POLL_US);
        for (guint i = in_hand->len; i > 0; i--) {
            if (!advance(&request, g_array_index(in_hand, pid_t, i - 1)))
                continue;
            g_array_remove_index_fast(in_hand, i - 1);
            progress_us = g_get_monotonic_time();
        }
        if (in_hand->len && g_get_monotonic_time() - progress_us > NO_PROGRESS_US)
            return false;
    }
    release_woken(&request);
    return true;
}

/* Takes nothing: a stop that has been waited for would lose its signal if this process died. */
bool tracee_has_exited(pid_t tid)
{
    siginfo_t event = {0};
    return waitid(P_PID, tid, &event, WEXITED | WNOHANG | WNOWAIT | __WALL) != 0 ||
           (event.si_pid && event.si_code != CLD_TRAPPED);
}
