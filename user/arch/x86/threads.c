/*
 * Reads and changes the registers of an x86-64 thread that ptrace has stopped, and finds its signal frames.
 */
#include "arch/machine.h"

#include <errno.h>
#include <sys/ptrace.h>
#include <sys/syscall.h>
#include <sys/user.h>

#include "arch/x86/restart_codes.h"

/* The frame of a signal is not found if its handler has used more stack than this. */
#define SCANNED_STACK_BYTES (32U << 10)
/*
 * In struct sigcontext, the instruction pointer is followed by the flags and then by a word of segment
 * selectors. That word is how a signal frame is recognised.
 */
#define WORDS_TO_SEGMENT 2

bool machine_resume_points(const struct process *process, pid_t tid, GArray *points)
{
    struct user_regs_struct registers;
    if (ptrace(PTRACE_GETREGS, tid, 0, &registers) != 0)
        return false;
    g_array_append_vals(points, &(struct resume_point){tid, registers.rip, 0}, 1);
    uint64_t stack[SCANNED_STACK_BYTES / sizeof(uint64_t)], start = registers.rsp & -sizeof(uint64_t);
    size_t words = process_read_some(process, start, stack, sizeof(stack)) / sizeof(uint64_t);
    for (size_t i = 0; i + WORDS_TO_SEGMENT < words; i++) {
        if (stack[i + WORDS_TO_SEGMENT] == (registers.ss << 48 | registers.cs))
            g_array_append_vals(points, &(struct resume_point){tid, stack[i], start + i * sizeof(uint64_t)},
                                1);
    }
    return true;
}

bool machine_set_instruction_pointer(pid_t tid, uint64_t address)
{
    return ptrace(PTRACE_POKEUSER, tid, offsetof(struct user_regs_struct, rip), address) == 0;
}

/*
 * The calls that can fail with EINTR after a stop, from signal(7). A call that fails so has done nothing yet,
 * so it is safe to restart.
 */
static const long interrupted_by_stops[] = {
    SYS_epoll_wait,   SYS_epoll_pwait,    SYS_epoll_pwait2, SYS_rt_sigtimedwait, SYS_semop,   SYS_semtimedop,
    SYS_io_getevents, SYS_io_uring_enter, SYS_accept,       SYS_accept4,         SYS_connect, SYS_read,
    SYS_readv,        SYS_recvfrom,       SYS_recvmsg,      SYS_recvmmsg,        SYS_write,   SYS_writev,
    SYS_sendto,       SYS_sendmsg,        SYS_sendmmsg,
};

/* The registers of a stopped thread still have all of its system call. */
struct blocked_call machine_blocked_call(const struct process *process G_GNUC_UNUSED, pid_t tid G_GNUC_UNUSED)
{
    return (struct blocked_call){0};
}

void machine_restart_interrupted_call(pid_t tid, const struct blocked_call *before G_GNUC_UNUSED)
{
    struct user_regs_struct registers;
    if (ptrace(PTRACE_GETREGS, tid, 0, &registers) != 0 || (long)registers.rax != -EINTR)
        return;
    for (size_t i = 0; i < G_N_ELEMENTS(interrupted_by_stops); i++) {
        /* If a signal handler runs first, the kernel turns ERESTARTNOHAND back into EINTR. */
        if ((long)registers.orig_rax == interrupted_by_stops[i])
            ptrace(PTRACE_POKEUSER, tid, offsetof(struct user_regs_struct, rax), (long)-ERESTARTNOHAND);
    }
}

pid_t machine_thread_in_unrestartable_call(const struct process *process G_GNUC_UNUSED)
{
    return 0;
}

static const long sleeping_calls[] = {
    SYS_futex,       SYS_restart_syscall, SYS_clock_nanosleep, SYS_nanosleep, SYS_pause,
    SYS_poll,        SYS_ppoll,           SYS_select,          SYS_pselect6,  SYS_epoll_wait,
    SYS_epoll_pwait, SYS_epoll_pwait2,    SYS_rt_sigtimedwait, SYS_read,      SYS_readv,
    SYS_recvfrom,    SYS_recvmsg,         SYS_accept,          SYS_accept4,   SYS_wait4,
    SYS_waitid,      SYS_io_getevents,
};

bool machine_is_in_sleeping_call(pid_t tid)
{
    long number = ptrace(PTRACE_PEEKUSER, tid, offsetof(struct user_regs_struct, orig_rax), 0);
    for (size_t i = 0; i < G_N_ELEMENTS(sleeping_calls); i++) {
        if (number == sleeping_calls[i])
            return true;
    }
    return false;
}

bool machine_will_restart_call(pid_t tid)
{
    long result = ptrace(PTRACE_PEEKUSER, tid, offsetof(struct user_regs_struct, rax), 0);
    return result == -ERESTARTSYS || result == -ERESTARTNOINTR || result == -ERESTARTNOHAND ||
           result == -ERESTART_RESTARTBLOCK;
}
