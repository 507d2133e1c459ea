#include "probe/uretprobe_check.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include "base/log.h"
#include "events.h"
#include "probe/self_probe.h"

/*
 * Waits for a byte on `go_fd`, installs a seccomp filter that kills the process for the trampoline's system
 * call, and calls the probed function. Exits with 0 if it survives.
 */
static _Noreturn void run_test_child(int go_fd)
{
    struct sock_filter rules[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, machine_uretprobe_syscall, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_KILL_PROCESS),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
    };
    struct sock_fprog filter = {G_N_ELEMENTS(rules), rules};
    char go;
    if (read(go_fd, &go, 1) != 1 || prctl(PR_SET_DUMPABLE, 0) != 0 ||
        prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) != 0 ||
        prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter) != 0)
        _exit(1);
    machine_emulated_test_functions[0](0, 0);
    _exit(0);
}

/*
 * Tests the kernel on a child of the profiler. The kernel's version would not be enough, because
 * distributions backport both the bug and its fix.
 */
static bool check_seccomp(const struct probe_programs *programs, pid_t target, GError **error)
{
    int go[2];
    if (pipe2(go, O_CLOEXEC) != 0)
        return fail(error, "cannot test whether probes are safe under a seccomp filter: %s; try again",
                    g_strerror(errno));
    scoped_fd go_reader = go[0];
    scoped_fd go_writer = go[1];
    pid_t child = fork();
    if (child < 0)
        return fail(error, "cannot test whether probes are safe under a seccomp filter: %s; try again",
                    g_strerror(errno));
    if (child == 0) {
        close_fd(&go_writer);
        run_test_child(go_reader);
    }
    struct self_probe_site site = {machine_emulated_test_functions[0],
                                   probe_cookie(0, 0, (union site_info){{.role = PROBE_OPEN_POOL}}),
                                   AT_RETURN};
    scoped(uprobe_links) links = self_probe_attach(programs, child, &site, 1, error);
    bool started = links && write(go_writer, "!", 1) == 1;
    close_fd(&go_writer);
    int status = -1;
    TEMP_FAILURE_RETRY(waitpid(child, &status, 0));
    log_debug("the test of return probes under seccomp ended with wait status %#x", status);
    if (!links || (started && status == 0))
        return links != NULL;
    return fail(error,
                "process %d has a seccomp filter, and on this kernel the filter could kill it when a probed "
                "function returns; upgrade to Linux 6.12.14 or 6.13.3, or run the job without the filter",
                target);
}

bool uretprobe_check_process(struct uretprobe_check *known, const struct probe_programs *programs,
                             const struct process *process, GError **error)
{
    /*
     * Return probes support shadow stacks from Linux 6.11. Session links, from 6.13, are the nearest later
     * feature that can be detected.
     */
    if (machine_has_shadow_stack(process) && programs->kind != LINK_SESSION)
        return fail(error,
                    "process %d has a shadow stack (Intel CET), and on this kernel it could crash when a "
                    "probed function returns; upgrade to Linux 6.13, or run the job without a shadow stack",
                    process->pid);
    g_autofree char *seccomp = process_status(process, "Seccomp");
    if (!machine_uretprobe_syscall || g_ascii_strtoull(seccomp, NULL, 10) == SECCOMP_MODE_DISABLED)
        return true;
    known->passes_seccomp = known->passes_seccomp || check_seccomp(programs, process->pid, error);
    return known->passes_seccomp;
}
