#include "capture/launch.h"

#include <errno.h>
#include <grp.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/ptrace.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include "arch/machine.h"
#include "base/cleanup.h"
#include "base/log.h"
#include "base/sudo_user.h"

#define SYSCALL_STOP (SIGTRAP | 0x80)
#define SHELL_SIGNAL_BASE 128
/* The most system call stops to wait for an mprotect, since a program may never protect its relocations. */
#define RELOCATION_STOPS_MAX 2000

struct launch {
    const char *name;
    pid_t pid;
    int channel;     /* a socket that tells the child to exec, and returns the errno if that fails */
    bool is_loading; /* it has called exec, and has not yet set its thread pointer */
    bool is_stepping, is_parked;
    unsigned relocation_stops_left; /* nonzero while waiting for the mprotect; see may_be_loaded() */
    bool has_exited;
    int status;
};

static bool switch_to_user(const struct passwd *user)
{
    if (initgroups(user->pw_name, user->pw_gid) != 0 || setgid(user->pw_gid) != 0 ||
        setuid(user->pw_uid) != 0)
        return false;
    return g_setenv("HOME", user->pw_dir, TRUE) && g_setenv("USER", user->pw_name, TRUE) &&
           g_setenv("LOGNAME", user->pw_name, TRUE);
}

static _Noreturn void run_child(struct launch_request request, int channel)
{
    for (int number = 1; number < NSIG; number++)
        signal(number, sigismember(request.ignored_signals, number) == 1 ? SIG_IGN : SIG_DFL);
    /* Wait for the end of file, which comes when the parent has started tracing this process or has died. */
    char unused;
    TEMP_FAILURE_RETRY(read(channel, &unused, 1));
    const struct passwd *user = sudo_user();
    /*
     * If the profiler dies while the command is parked, the parent-death signal resumes it. A change of user
     * clears that setting, so it is made afterwards.
     */
    if ((!request.stdout_to_stderr || dup2(STDERR_FILENO, STDOUT_FILENO) >= 0) &&
        (!user || switch_to_user(user)) && (!request.may_be_parked || prctl(PR_SET_PDEATHSIG, SIGCONT) == 0))
        execvp(request.command[0], request.command);
    int cause = errno;
    send(channel, &cause, sizeof(cause), MSG_NOSIGNAL);
    _exit(1);
}

struct launch *launch_start(struct launch_request request, GError **error)
{
    const char *name = request.command[0];
    int ends[2] = {-1, -1};
    pid_t pid = socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) == 0 ? fork() : -1;
    scoped_fd ours = ends[0];
    scoped_fd theirs = ends[1];
    if (pid < 0) {
        fail(error, "cannot start %s: %s; raise the limits that `ulimit -a` shows", name, g_strerror(errno));
        return NULL;
    }
    if (pid == 0) {
        close_fd(&ours);
        run_child(request, theirs);
    }

    struct launch *launch = g_new(struct launch, 1);
    *launch = (struct launch){.name = name, .pid = pid, .channel = g_steal_fd(&ours)};
    if (ptrace(PTRACE_SEIZE, pid, 0, PTRACE_O_TRACEEXEC | PTRACE_O_TRACESYSGOOD) != 0) {
        fail(error, "cannot pause %s at its start: ptrace: %s; start it yourself and attach with -p PID",
             name, g_strerror(errno));
        launch_abort(launch);
        launch_free(launch);
        return NULL;
    }
    shutdown(launch->channel, SHUT_WR);
    log_info("started %s as process %d", name, pid);
    return launch;
}

void launch_free(struct launch *launch)
{
    if (!launch)
        return;
    close_fd(&launch->channel);
    g_free(launch);
}

pid_t launch_pid(const struct launch *launch)
{
    return launch->pid;
}

static void resume(const struct launch *launch, long signal)
{
    bool stops_at_syscalls = launch->is_loading || launch->is_stepping || launch->relocation_stops_left;
    ptrace(stops_at_syscalls ? PTRACE_SYSCALL : PTRACE_CONT, launch->pid, 0, signal);
}

/*
 * Returns whether to hold the command at this system call stop. There are two points at which its libraries
 * may all be mapped, and none of them has run. glibc's loader has mapped them when it sets the thread
 * pointer. musl's has mapped them by the first mprotect after that, which protects their relocations.
 */
static bool may_be_loaded(struct launch *launch)
{
    if (!launch->is_loading && !launch->relocation_stops_left)
        return launch->is_stepping;
    struct __ptrace_syscall_info call;
    bool is_entry = ptrace(PTRACE_GET_SYSCALL_INFO, launch->pid, sizeof(call), &call) > 0 &&
                    call.op == PTRACE_SYSCALL_INFO_ENTRY;
    if (launch->is_loading) {
        bool is_milestone =
            is_entry && machine_syscall_sets_thread_pointer(call.entry.nr, call.entry.args[0]);
        launch->relocation_stops_left = is_milestone ? RELOCATION_STOPS_MAX : 0;
        return is_milestone;
    }
    bool is_milestone = is_entry && call.entry.nr == SYS_mprotect;
    launch->relocation_stops_left = is_milestone ? 0 : launch->relocation_stops_left - 1;
    return is_milestone || launch->is_stepping;
}

static enum launch_step on_stop(struct launch *launch, int status)
{
    int event = status >> 16, signal = WSTOPSIG(status);
    if (signal == SYSCALL_STOP && may_be_loaded(launch)) {
        launch->is_loading = launch->is_stepping = false;
        return LAUNCH_LOADED;
    }
    launch->is_loading |= event == PTRACE_EVENT_EXEC;
    if (event == PTRACE_EVENT_STOP && signal != SIGTRAP)
        ptrace(PTRACE_LISTEN, launch->pid, 0, 0); /* job control stopped it, so leave it stopped */
    else
        resume(launch, event || signal == SYSCALL_STOP ? 0 : signal);
    return LAUNCH_RUNNING;
}

static enum launch_step advance(struct launch *launch, int wait_flags)
{
    int status;
    while (!launch->has_exited && TEMP_FAILURE_RETRY(waitpid(launch->pid, &status, wait_flags)) > 0) {
        if (!WIFSTOPPED(status)) {
            launch->has_exited = true;
            launch->status = WIFEXITED(status) ? WEXITSTATUS(status) : SHELL_SIGNAL_BASE + WTERMSIG(status);
        } else if (on_stop(launch, status) == LAUNCH_LOADED) {
            return LAUNCH_LOADED;
        }
    }
    return launch->has_exited ? LAUNCH_EXITED : LAUNCH_RUNNING;
}

enum launch_step launch_advance(struct launch *launch)
{
    return advance(launch, WNOHANG);
}

void launch_continue(struct launch *launch)
{
    resume(launch, 0);
}

void launch_step(struct launch *launch)
{
    launch->is_stepping = true;
    resume(launch, 0);
}

void launch_park(struct launch *launch)
{
    launch->is_parked = tgkill(launch->pid, launch->pid, SIGSTOP) == 0;
    ptrace(PTRACE_DETACH, launch->pid, 0, 0);
}

void launch_release(struct launch *launch)
{
    ptrace(PTRACE_DETACH, launch->pid, 0, 0);
    if (launch->is_parked)
        kill(launch->pid, SIGCONT);
    launch->is_parked = launch->is_stepping = false;
}

void launch_abort(struct launch *launch)
{
    kill(launch->pid, SIGKILL);
    launch_wait(launch);
}

int launch_wait(struct launch *launch)
{
    while (advance(launch, 0) == LAUNCH_LOADED)
        launch_release(launch);
    return launch->status;
}

bool launch_check_started(const struct launch *launch, GError **error)
{
    int cause;
    if (recv(launch->channel, &cause, sizeof(cause), MSG_DONTWAIT) != sizeof(cause))
        return true;
    return fail(error, "cannot run %s: %s; give the full path of a program, since sudo resets PATH",
                launch->name, g_strerror(cause));
}
