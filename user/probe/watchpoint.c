#include "probe/watchpoint.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/hw_breakpoint.h>
#include <linux/perf_event.h>
#include <signal.h>
#include <sys/ioctl.h>
#include <sys/syscall.h>
#include <sys/time.h>
#include <sys/wait.h>

#include "base/blocking.h"
#include "processor.h"

/* The test's child needs far less CPU time than this, unless it is stuck. */
#define TEST_CPU_US 250000

struct watchpoint {
    struct bpf_handle *bpf;
    struct map_key key;
    GArray *fds; /* a perf event for each thread that was running when it was armed */
};

/* Returns a descriptor, or -1 and sets errno. */
static int open_for_thread(const struct watchpoint *watchpoint, pid_t tid)
{
    struct perf_event_attr attributes = {
        .type = PERF_TYPE_BREAKPOINT,
        .size = sizeof(attributes),
        .bp_type = HW_BREAKPOINT_W,
        .bp_addr = watchpoint->key.address,
        .bp_len = HW_BREAKPOINT_LEN_8,
        .sample_period = 1,
        .sample_type = PERF_SAMPLE_ADDR,
        .exclude_kernel = true,
        .exclude_hv = true,
        .inherit = true,
        .inherit_thread = true,
        .remove_on_exec = true,
    };
    scoped_fd fd = (int)syscall(SYS_perf_event_open, &attributes, tid, -1, -1, PERF_FLAG_FD_CLOEXEC);
    return fd >= 0 &&
                   ioctl(fd, PERF_EVENT_IOC_SET_BPF, bpf_handle_watchpoint_program_fd(watchpoint->bpf)) == 0
               ? g_steal_fd(&fd)
               : -1;
}

static bool arm_threads(struct watchpoint *watchpoint, const struct process *process, GError **error)
{
    g_autoptr(GArray) threads = process_threads(process);
    if (threads->len > WATCHPOINT_THREADS_MAX)
        return fail(error, "process %d has more than %d threads", process->pid, WATCHPOINT_THREADS_MAX);
    for (guint i = 0; i < threads->len; i++) {
        int fd = open_for_thread(watchpoint, g_array_index(threads, pid_t, i));
        if (fd >= 0)
            g_array_append_val(watchpoint->fds, fd);
        else if (errno == ENOSPC)
            return fail_as(error, ERROR_BUSY, "process %d has no free debug register", process->pid);
        else if (errno != ESRCH)
            return fail(error, "the kernel refused a watchpoint: %s", g_strerror(errno));
    }
    return watchpoint->fds->len || fail_as(error, ERROR_NO_PROCESS, "process %d has exited", process->pid);
}

static _Noreturn void store_when_told(int go_fd, volatile uint64_t *word)
{
    sigset_t none;
    sigemptyset(&none);
    char go;
    if (sigprocmask(SIG_SETMASK, &none, NULL) != 0 || signal(SIGPROF, SIG_DFL) == SIG_ERR ||
        read(go_fd, &go, 1) != 1 ||
        setitimer(ITIMER_PROF, &(struct itimerval){.it_value = {0, TEST_CPU_US}}, NULL) != 0)
        _exit(1);
    *word = 1;
    _exit(0);
}

/*
 * Returns non-NULL if a thread gets past a store that it has trapped before. Linux before 6.6 and 6.1.55 does
 * not step over the store if the watchpoint has a BPF program, so the thread traps for ever. Distributions
 * backport the fix, so this tests the kernel on a child of the profiler.
 */
static gpointer test_stepping(gpointer bpf)
{
    static volatile uint64_t word;
    int go[2];
    if (pipe2(go, O_CLOEXEC) != 0)
        return NULL;
    scoped_fd go_reader = go[0];
    scoped_fd go_writer = go[1];
    pid_t child = fork();
    if (child < 0)
        return NULL;
    if (child == 0) {
        close_fd(&go_writer);
        store_when_told(go_reader, &word);
    }
    scoped_fd event = open_for_thread(&(struct watchpoint){bpf, .key = {.address = (uintptr_t)&word}}, child);
    bool started = event >= 0 && write(go_writer, "!", 1) == 1;
    close_fd(&go_writer);
    int status = -1;
    TEMP_FAILURE_RETRY(waitpid(child, &status, 0));
    return started && status == 0 ? bpf : NULL;
}

struct watchpoint *watchpoint_arm(struct bpf_handle *bpf, const struct image *image, uint64_t address,
                                  struct watchpoint_record record, GError **error)
{
    assert_may_block();
    static GOnce stepping = G_ONCE_INIT;
    if (WATCHPOINT_TRAPS_EARLY && !g_once(&stepping, test_stepping, bpf)) {
        fail(error, "this kernel has no watchpoints that a thread can get past; use Linux 6.1.55 or later");
        return NULL;
    }
    struct map_key key = {address, image->number, 0};
    if (!bpf_handle_add_watchpoint(bpf, &key, &record)) {
        fail(error, "the kernel refused a watchpoint: %s", g_strerror(errno));
        return NULL;
    }
    scoped(watchpoint) watchpoint = g_new(struct watchpoint, 1);
    *watchpoint = (struct watchpoint){bpf, key, g_array_new(FALSE, FALSE, sizeof(int))};
    g_array_set_clear_func(watchpoint->fds, (GDestroyNotify)close_fd);
    return arm_threads(watchpoint, image->process, error) ? g_steal_pointer(&watchpoint) : NULL;
}

void watchpoint_disable(const struct watchpoint *watchpoint)
{
    for (guint i = 0; i < watchpoint->fds->len; i++)
        ioctl(g_array_index(watchpoint->fds, int, i), PERF_EVENT_IOC_DISABLE, 0);
}

void watchpoint_free(struct watchpoint *watchpoint)
{
    if (!watchpoint)
        return;
    assert_may_block();
    g_array_unref(watchpoint->fds);
    bpf_handle_delete_watchpoint(watchpoint->bpf, &watchpoint->key);
    g_free(watchpoint);
}
