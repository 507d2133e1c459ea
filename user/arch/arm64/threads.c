#include "arch/arm64/threads.h"

#include <elf.h>
#include <errno.h>
#include <string.h>
#include <sys/ptrace.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

#include "arch/arm64/decoder.h"

size_t read_register_set(pid_t tid, int set, void *out, size_t bytes)
{
    struct iovec buffer = {out, bytes};
    return ptrace(PTRACE_GETREGSET, tid, (long)set, &buffer) == 0 ? buffer.iov_len : 0;
}

bool write_register_set(pid_t tid, int set, const void *data, size_t bytes)
{
    return ptrace(PTRACE_SETREGSET, tid, (long)set, &(struct iovec){(void *)data, bytes}) == 0;
}

static bool read_registers(pid_t tid, struct user_regs_struct *registers)
{
    return read_register_set(tid, NT_PRSTATUS, registers, sizeof(*registers));
}

bool is_at_system_call(pid_t tid, const struct user_regs_struct *registers)
{
    uint64_t word = ptrace(PTRACE_PEEKTEXT, tid, registers->pc & -sizeof(word), 0);
    return (uint32_t)(word >> 8 * (registers->pc % sizeof(word))) == CODE_SYSTEM_CALL;
}

bool machine_resume_points(const struct process *process G_GNUC_UNUSED, pid_t tid, GArray *points)
{
    struct user_regs_struct registers;
    if (!read_registers(tid, &registers))
        return false;
    g_array_append_vals(points, &(struct resume_point){tid, registers.pc, 0}, 1);
    return true;
}

bool machine_set_instruction_pointer(pid_t tid, uint64_t address)
{
    struct user_regs_struct registers;
    if (!read_registers(tid, &registers))
        return false;
    registers.pc = address;
    return write_register_set(tid, NT_PRSTATUS, &registers, sizeof(registers));
}

/* A call's result replaces its first argument, and ptrace cannot read the kernel's copy. So /proc is read
 * first. */
struct blocked_call machine_blocked_call(const struct process *process, pid_t tid)
{
    g_autofree char *entry = g_strdup_printf("task/%d/syscall", tid);
    g_autoptr(GString) line = process_entry(process, entry);
    g_auto(GStrv) fields = g_strsplit(line->str, " ", 0);
    uint64_t words[sizeof(struct blocked_call) / sizeof(uint64_t)] = {0};
    for (size_t i = 0; i < G_N_ELEMENTS(words) && g_strv_length(fields) == G_N_ELEMENTS(words); i++)
        words[i] = g_ascii_strtoull(fields[i], NULL, 0);
    struct blocked_call call;
    memcpy(&call, words, sizeof(call));
    return call;
}

/*
 * The calls that can fail with EINTR after a stop, from signal(7), without semop() and those on sockets that
 * have a timeout. The thread may have begun another call since /proc was read, and the first argument cannot
 * be compared. A loop over sockets could then read from the wrong one, which is worse than EINTR.
 */
static const uint64_t interrupted_by_stops[] = {SYS_epoll_pwait, SYS_epoll_pwait2, SYS_rt_sigtimedwait,
                                                SYS_io_getevents, SYS_io_uring_enter};

static bool is_listed(uint64_t number, const uint64_t *numbers, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        if (numbers[i] == number)
            return true;
    }
    return false;
}

void machine_restart_interrupted_call(pid_t tid, const struct blocked_call *before)
{
    struct user_regs_struct registers;
    if (!is_listed(before->number, interrupted_by_stops, G_N_ELEMENTS(interrupted_by_stops)) ||
        !read_registers(tid, &registers) || (int64_t)registers.regs[0] != -EINTR ||
        registers.regs[SYSCALL_NUMBER] != before->number || registers.sp != before->stack_pointer ||
        registers.pc != before->resume_address ||
        memcmp(&registers.regs[1], &before->arguments[1], sizeof(before->arguments) - sizeof(uint64_t)) != 0)
        return;
    registers.regs[0] = before->arguments[0];
    registers.pc -= INSTRUCTION_BYTES;
    write_register_set(tid, NT_PRSTATUS, &registers, sizeof(registers));
}

static const uint64_t receiving_calls[] = {SYS_accept,   SYS_accept4, SYS_read,    SYS_readv,
                                           SYS_recvfrom, SYS_recvmsg, SYS_recvmmsg};
static const uint64_t sending_calls[] = {SYS_connect, SYS_write,   SYS_writev,
                                         SYS_sendto,  SYS_sendmsg, SYS_sendmmsg};

/* `option` is SO_RCVTIMEO or SO_SNDTIMEO. A socket whose option cannot be read counts as having a timeout. */
static bool is_socket_with_timeout(const struct process *process, pid_t tid, int fd, int option)
{
    g_autofree char *entry = g_strdup_printf("task/%d/fd/%d", tid, fd);
    char kind[sizeof("socket:")] = "";
    if (readlinkat(process->directory_fd, entry, kind, sizeof(kind) - 1) < 0 || !g_str_equal(kind, "socket:"))
        return false;
    /* Copying a socket would move its traffic into the profiler's class under these cgroup v1 controllers. */
    g_autoptr(GString) cgroups = process_entry(process, "cgroup");
    if (strstr(cgroups->str, "net_cls") || strstr(cgroups->str, "net_prio"))
        return true;
    scoped_fd copy = (int)syscall(SYS_pidfd_getfd, process->pidfd, fd, 0);
    struct timeval timeout;
    return getsockopt(copy, SOL_SOCKET, option, &timeout, &(socklen_t){sizeof(timeout)}) != 0 ||
           timeout.tv_sec || timeout.tv_usec;
}

static bool is_in_unrestartable_call(const struct process *process, pid_t tid)
{
    struct blocked_call call = machine_blocked_call(process, tid);
    if (is_listed(call.number, receiving_calls, G_N_ELEMENTS(receiving_calls)))
        return is_socket_with_timeout(process, tid, (int)call.arguments[0], SO_RCVTIMEO);
    if (is_listed(call.number, sending_calls, G_N_ELEMENTS(sending_calls)))
        return is_socket_with_timeout(process, tid, (int)call.arguments[0], SO_SNDTIMEO);
    return call.number == SYS_semop || call.number == SYS_semtimedop;
}

pid_t machine_thread_in_unrestartable_call(const struct process *process)
{
    g_autoptr(GArray) tids = process_threads(process);
    for (guint i = 0; i < tids->len; i++) {
        if (is_in_unrestartable_call(process, g_array_index(tids, pid_t, i)))
            return g_array_index(tids, pid_t, i);
    }
    return 0;
}

static const uint64_t sleeping_calls[] = {
    SYS_futex,       SYS_restart_syscall, SYS_clock_nanosleep, SYS_nanosleep, SYS_ppoll,  SYS_pselect6,
    SYS_epoll_pwait, SYS_epoll_pwait2,    SYS_rt_sigtimedwait, SYS_read,      SYS_readv,  SYS_recvfrom,
    SYS_recvmsg,     SYS_accept,          SYS_accept4,         SYS_wait4,     SYS_waitid, SYS_io_getevents,
};

bool machine_is_in_sleeping_call(pid_t tid)
{
    struct user_regs_struct registers;
    return read_registers(tid, &registers) &&
           is_listed(registers.regs[SYSCALL_NUMBER], sleeping_calls, G_N_ELEMENTS(sleeping_calls));
}

bool machine_will_restart_call(pid_t tid)
{
    struct user_regs_struct registers;
    return read_registers(tid, &registers) && is_at_system_call(tid, &registers);
}
