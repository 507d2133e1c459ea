#include "capture/return_safety.h"

#include <errno.h>
#include <fcntl.h>
#include <link.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include "events.h"
#include "target/machine.h"

__attribute__((noinline)) static void probed_function(void)
{
    __asm__ volatile("");
}

/* Under a filter that kills for the trampoline's system call, returns through a probe once it is told to. */
static _Noreturn void run_trial(int go_fd)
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
    probed_function();
    _exit(0);
}

/* The first object listed is the program itself. */
static int note_own_bias(struct dl_phdr_info *object, size_t size G_GNUC_UNUSED, void *bias)
{
    *(uint64_t *)bias = object->dlpi_addr;
    return 1;
}

static struct links *probe_trial(const struct probe_programs *programs, pid_t child, GError **error)
{
    scoped(binary) self = binary_open(open("/proc/self/exe", O_RDONLY | O_CLOEXEC));
    if (!self) {
        fail(error, "cannot read /proc/self/exe; mount /proc for this PID namespace");
        return NULL;
    }
    uint64_t bias = 0;
    dl_iterate_phdr(note_own_bias, &bias);
    struct probe_site site = {
        .binary = self,
        .file_offset = binary_file_offset(self, (uintptr_t)probed_function - bias),
        .cookie = probe_cookie(0, 0, PROBE_OPEN_POOL),
        .when = AT_RETURN,
    };
    g_autoptr(GArray) sites = g_array_new(FALSE, FALSE, sizeof(site));
    g_array_append_val(sites, site);
    return links_attach(programs, child, sites, error);
}

/* Tried on a child of our own, because distributions backport both the fault and the fix. */
static bool check_seccomp(const struct probe_programs *programs, pid_t target, GError **error)
{
    int go[2];
    if (pipe2(go, O_CLOEXEC) != 0)
        return fail(error, "cannot test return probes: %s; try again", g_strerror(errno));
    scoped_fd go_reader = go[0];
    scoped_fd go_writer = go[1];
    pid_t child = fork();
    if (child < 0)
        return fail(error, "cannot test return probes: %s; try again", g_strerror(errno));
    if (child == 0) {
        close_fd(&go_writer);
        run_trial(go_reader);
    }
    scoped(links) links = probe_trial(programs, child, error);
    bool started = links && write(go_writer, "!", 1) == 1;
    close_fd(&go_writer);
    int status = -1;
    TEMP_FAILURE_RETRY(waitpid(child, &status, 0));
    if (!links || (started && status == 0))
        return links != NULL;
    return fail(error,
                "process %d has a seccomp filter, which on this kernel could kill it at a return probe; "
                "upgrade to Linux 6.12.14 or 6.13.3, or run it without the filter",
                target);
}

bool check_return_probes_are_safe(const struct probe_programs *programs, const struct process *process,
                                  GError **error)
{
    /* Return probes learned of shadow stacks in 6.11; session links are the nearest later feature. */
    if (machine_has_shadow_stack(process) && programs->kind != LINK_SESSION)
        return fail(error,
                    "process %d has a shadow stack, which return probes on this kernel could break; "
                    "upgrade to Linux 6.13, or run it without one",
                    process->pid);
    g_autofree char *seccomp = process_status(process, "Seccomp");
    return g_ascii_strtoull(seccomp, NULL, 10) == SECCOMP_MODE_DISABLED ||
           check_seccomp(programs, process->pid, error);
}
