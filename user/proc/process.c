#include "proc/process.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <linux/kcmp.h>
#include <poll.h>
#include <string.h>
#include <sys/syscall.h>
#include <time.h>

#include "base/descriptor.h"
#include "base/page_size.h"
#include "base/privilege.h"

#define READ_BYTES_MAX (64U << 10)

/*
 * NSpid lists one id for each PID namespace, from that of /proc down to the process's own. So it has a single
 * id only if the two are the same.
 */
bool check_proc_is_ours(GError **error)
{
    scoped(process) self = process_new_unopened(getpid());
    self->directory_fd = open("/proc/self", O_PATH | O_CLOEXEC);
    g_autofree char *ids = process_status(self, "NSpid");
    return (self->directory_fd >= 0 && !strchr(ids, '\t')) ||
           fail(error, "/proc does not show the processes of this PID namespace; mount one that does, as "
                       "`unshare --mount-proc` would");
}

static bool open_handles(struct process *process, GError **error)
{
    pid_t pid = process->pid;
    process->pidfd = (int)syscall(SYS_pidfd_open, pid, 0);
    int pidfd_errno = errno;
    g_autofree char *directory = g_strdup_printf("/proc/%d", pid);
    process->directory_fd = open(directory, O_PATH | O_CLOEXEC);
    if (process->pidfd < 0) {
        g_autofree char *leader = process_status(process, "Tgid");
        if (*leader && g_ascii_strtoll(leader, NULL, 10) != pid)
            return fail(error, "%d is a thread of process %s; use -p %s", pid, leader, leader);
        if (pidfd_errno == ESRCH)
            return fail_as(error, ERROR_NO_PROCESS,
                           "there is no process %d; find the right PID with `pyheapbpf ps`", pid);
        return fail(error, "cannot open process %d: %s; this needs Linux 6.1 or later and root", pid,
                    g_strerror(pidfd_errno));
    }

    process->pagemap_fd = process_open_entry(process, "pagemap", O_RDONLY);
    process->memory_fd = process_open_entry(process, "mem", O_RDONLY);
    int memory_errno = errno;
    /*
     * This check comes last. If the process is still alive, its PID was not reused while the files were
     * opened.
     */
    if (process_has_exited(process))
        return fail_as(error, ERROR_NO_PROCESS,
                       "process %d has already exited; find a running one with `pyheapbpf ps`", pid);
    if (process->memory_fd >= 0)
        return true;
    if (memory_errno == ESRCH)
        return fail_as(error, ERROR_NOT_PYTHON,
                       "process %d is a kernel thread, or is exiting; find the right PID with `pyheapbpf ps`",
                       pid);
    return fail_as(error, ERROR_DENIED, "cannot read process %d: %s; %s", pid, g_strerror(memory_errno),
                   privilege_advice());
}

struct process *process_new_unopened(pid_t pid)
{
    struct process *process = g_new(struct process, 1);
    *process = (struct process){.pid = pid,
                                .pidfd = -1,
                                .directory_fd = -1,
                                .memory_fd = -1,
                                .pagemap_fd = -1,
                                .oom_risk = oom_risk_new(pid)};
    return process;
}

struct process *process_open(pid_t pid, GError **error)
{
    scoped(process) process = process_new_unopened(pid);
    return open_handles(process, error) ? g_steal_pointer(&process) : NULL;
}

struct process *process_open_directory(pid_t pid)
{
    g_autofree char *path = g_strdup_printf("/proc/%d", pid);
    struct process *process = process_new_unopened(pid);
    process->directory_fd = open(path, O_PATH | O_CLOEXEC);
    return process;
}

void process_free(struct process *process)
{
    if (!process)
        return;
    close_fd(&process->pagemap_fd);
    close_fd(&process->memory_fd);
    close_fd(&process->directory_fd);
    close_fd(&process->pidfd);
    oom_risk_free(process->oom_risk);
    g_free(process);
}

bool process_has_exited(const struct process *process)
{
    struct pollfd exit_poll = {.fd = process->pidfd, .events = POLLIN};
    return process->pidfd < 0 || poll(&exit_poll, 1, 0) > 0;
}

bool process_await_safe_reading(const struct process *process, gint64 timeout_us)
{
    return oom_risk_await_low(process->oom_risk, timeout_us);
}

/*
 * Like pread(), but in pieces of at most READ_BYTES_MAX. The kernel holds the address space for the length of
 * each call, and short calls keep that brief.
 */
static ssize_t read_in_pieces(const struct process *process, int fd, void *out, size_t bytes, uint64_t offset)
{
    for (size_t done = 0;;) {
        size_t piece = MIN(bytes - done, READ_BYTES_MAX);
        bool was_raised = oom_risk_begin_read(process->oom_risk);
        ssize_t got = pread(fd, (char *)out + done, piece, (off_t)(offset + done));
        oom_risk_end_read(was_raised);
        if (got <= 0)
            return done ? (ssize_t)done : got;
        done += got;
        if (done == bytes || (size_t)got < piece)
            return (ssize_t)done;
    }
}

/* Returns the entry that one part of a large page would have as a page of its own. */
static uint64_t entry_of_part(uint64_t entry, uint64_t parts, uint64_t part)
{
    unsigned shift = entry & ENTRY_PRESENT ? 0 : ENTRY_SWAP_TYPE_BITS;
    uint64_t number = (entry & ENTRY_FRAME) >> shift, field = ENTRY_FRAME >> shift << shift;
    return number ? (entry & ~field) | ((number * parts + part) << shift & field) : entry;
}

size_t process_read_pagemap(const struct process *process, uint64_t first_page, uint64_t *entries,
                            size_t count)
{
    uint64_t parts = pages_per_kernel_page(), skipped = first_page % parts;
    size_t wanted = count ? (skipped + count + parts - 1) / parts : 0;
    ssize_t got = read_in_pieces(process, process->pagemap_fd, entries, wanted * sizeof(*entries),
                                 first_page / parts * sizeof(*entries));
    count = got > 0 ? MIN(count, got / sizeof(*entries) * parts - skipped) : 0;
    for (size_t i = parts > 1 ? count : 0; i-- > 0;)
        entries[i] = entry_of_part(entries[(skipped + i) / parts], parts, (skipped + i) % parts);
    return count;
}

/*
 * Once the address space is gone, /proc/PID/mem reads as an empty file. An unmapped address gives an error
 * instead.
 */
bool process_has_memory(const struct process *process)
{
    char byte;
    return process->memory_fd >= 0 && read_in_pieces(process, process->memory_fd, &byte, 1, 0) != 0;
}

bool process_shares_parent_memory(const struct process *process)
{
    g_autofree char *parent = process_status(process, "PPid");
    return syscall(SYS_kcmp, process->pid, (pid_t)g_ascii_strtoll(parent, NULL, 10), KCMP_VM, 0, 0) == 0;
}

/*
 * This avoids process_vm_readv(), which pins the pages that it reads and so breaks a forked worker's
 * copy-on-write sharing.
 */
size_t process_read_some(const struct process *process, uint64_t address, void *out, size_t bytes)
{
    ssize_t got = read_in_pieces(process, process->memory_fd, out, bytes, address);
    return MAX(got, 0);
}

bool process_read(const struct process *process, uint64_t address, void *out, size_t bytes)
{
    return process_read_some(process, address, out, bytes) == bytes;
}

bool process_write(const struct process *process, uint64_t address, const void *data, size_t bytes)
{
    scoped_fd memory = process_open_entry(process, "mem", O_WRONLY);
    /*
     * The check comes after the open. If the original address space still exists, the new descriptor refers
     * to it and not to that of a later exec.
     */
    return memory >= 0 && process_has_memory(process) &&
           pwrite(memory, data, bytes, (off_t)address) == (ssize_t)bytes;
}

uint64_t process_read_word(const struct process *process, uint64_t address)
{
    uint64_t word;
    return process_read(process, address, &word, sizeof(word)) ? word : 0;
}

/* Early in its exit, a thread releases the address space, and its `exe` link then stops resolving. */
static bool has_lost_memory(const struct process *process, const char *link)
{
    char byte;
    return readlinkat(process->directory_fd, link, &byte, 1) < 0 && errno == ENOENT;
}

pid_t process_live_thread(const struct process *process)
{
    g_autoptr(GArray) threads = has_lost_memory(process, "exe") ? process_threads(process) : NULL;
    for (guint i = 0; threads && i < threads->len; i++) {
        g_autofree char *link = g_strdup_printf("task/%d/exe", g_array_index(threads, pid_t, i));
        if (!has_lost_memory(process, link))
            return g_array_index(threads, pid_t, i);
    }
    return process->pid;
}

int process_open_entry(const struct process *process, const char *entry, int flags)
{
    pid_t tid = process_live_thread(process);
    if (tid == process->pid)
        return openat(process->directory_fd, entry, flags | O_CLOEXEC);
    /* This uses /proc/TID, because /proc/PID/task/TID has no map_files. */
    g_autofree char *path = g_strdup_printf("/proc/%d/%s", tid, entry);
    g_autofree char *own = g_strdup_printf("task/%d", tid);
    scoped_fd fd = open(path, flags | O_CLOEXEC);
    /*
     * The check comes after the open. If the thread is still in this process, its id was not reused
     * meanwhile.
     */
    return fd >= 0 && faccessat(process->directory_fd, own, F_OK, 0) == 0 ? g_steal_fd(&fd) : -1;
}

int process_mapped_file(const struct process *process, struct range mapping)
{
    g_autofree char *entry = g_strdup_printf("map_files/%" PRIx64 "-%" PRIx64, mapping.start, mapping.end);
    return process_open_entry(process, entry, O_PATH);
}

GString *process_entry(const struct process *process, const char *entry)
{
    scoped_fd handle = process_open_entry(process, entry, O_PATH);
    g_autofree char *path = descriptor_path(handle);
    g_autofree char *contents = NULL;
    gsize length = 0;
    bool was_raised = oom_risk_begin_read(process->oom_risk);
    g_file_get_contents(path, &contents, &length, NULL);
    oom_risk_end_read(was_raised);
    return g_string_new_len(contents, (gssize)length);
}

char *status_field(const GString *status, const char *field)
{
    g_autofree char *prefix = g_strdup_printf("\n%s:\t", field);
    g_autofree char *lines = g_strconcat("\n", status->str, NULL);
    const char *line = strstr(lines, prefix);
    const char *value = line ? line + strlen(prefix) : "";
    return g_strndup(value, strcspn(value, "\n"));
}

uint64_t status_bytes(const GString *status, const char *field)
{
    g_autofree char *kibibytes = status_field(status, field);
    return g_ascii_strtoull(kibibytes, NULL, 10) << 10;
}

char *process_status(const struct process *process, const char *field)
{
    g_autoptr(GString) status = process_entry(process, "status");
    return status_field(status, field);
}

GStrv process_arguments(const struct process *process)
{
    g_autoptr(GString) line = process_entry(process, "cmdline");
    g_autoptr(GStrvBuilder) arguments = g_strv_builder_new();
    for (gsize at = 0; at < line->len; at += strlen(line->str + at) + 1)
        g_strv_builder_add(arguments, line->str + at);
    return g_strv_builder_end(arguments);
}

/*
 * Fields of /proc/PID/stat, numbered from the end of the command name, which may contain spaces and
 * parentheses.
 */
enum stat_field {
    STAT_PARENT = 2,
    STAT_FLAGS = 7,
    STAT_MINOR_FAULTS = 8,
    STAT_USER_TIME = 12,
    STAT_KERNEL_TIME = 13,
    STAT_START_TIME = 20,
    STAT_RESIDENT_PAGES = 22,
    STAT_CODE_START = 24,
    STAT_STACK_START = 26,
};

/* The kernel's PF_FORKNOEXEC and PF_RANDOMIZE. */
#define FORKED_WITHOUT_EXEC 0x40
#define HAS_RANDOM_ADDRESSES 0x400000

static GStrv stat_fields(const struct process *process)
{
    g_autoptr(GString) stat = process_entry(process, "stat");
    const char *after_name = strrchr(stat->str, ')');
    return g_strsplit(after_name ? after_name : "", " ", 0);
}

static uint64_t stat_number(GStrv stat, enum stat_field field)
{
    return g_strv_length(stat) > field ? g_ascii_strtoull(stat[field], NULL, 10) : 0;
}

static double stat_seconds(GStrv stat, enum stat_field field)
{
    return (double)stat_number(stat, field) / (double)sysconf(_SC_CLK_TCK);
}

uint64_t process_resident_bytes(const struct process *process)
{
    g_auto(GStrv) stat = stat_fields(process);
    return stat_number(stat, STAT_RESIDENT_PAGES) * kernel_page_bytes();
}

double process_age_seconds(const struct process *process)
{
    g_auto(GStrv) stat = stat_fields(process);
    struct timespec now;
    clock_gettime(CLOCK_BOOTTIME, &now);
    return (double)now.tv_sec + (double)now.tv_nsec / 1e9 - stat_seconds(stat, STAT_START_TIME);
}

struct lineage process_lineage(const struct process *process)
{
    g_auto(GStrv) stat = stat_fields(process);
    uint64_t flags = stat_number(stat, STAT_FLAGS);
    return (struct lineage){(pid_t)stat_number(stat, STAT_PARENT), flags & FORKED_WITHOUT_EXEC,
                            stat_number(stat, STAT_START_TIME), stat_number(stat, STAT_CODE_START),
                            flags & HAS_RANDOM_ADDRESSES ? stat_number(stat, STAT_STACK_START) : 0};
}

struct cpu_time process_cpu_time(const struct process *process)
{
    g_auto(GStrv) stat = stat_fields(process);
    double kernel_seconds = stat_seconds(stat, STAT_KERNEL_TIME);
    g_autoptr(GString) schedule = process_entry(process, "schedstat");
    const char *waiting = strchr(schedule->str, ' ');
    return (struct cpu_time){stat_seconds(stat, STAT_USER_TIME) + kernel_seconds, kernel_seconds,
                             (double)stat_number(stat, STAT_MINOR_FAULTS),
                             waiting ? g_ascii_strtod(waiting, NULL) / 1e9 : 0};
}

uint64_t process_cpu_ns(const struct process *process)
{
    clockid_t clock;
    struct timespec used;
    return clock_getcpuclockid(process->pid, &clock) == 0 && clock_gettime(clock, &used) == 0
               ? (uint64_t)used.tv_sec * 1000000000 + (uint64_t)used.tv_nsec
               : 0;
}

GArray *process_threads(const struct process *process)
{
    GArray *threads = g_array_new(FALSE, FALSE, sizeof(pid_t));
    scoped_fd handle = openat(process->directory_fd, "task", O_PATH | O_CLOEXEC);
    g_autofree char *path = descriptor_path(handle);
    g_autoptr(GDir) directory = g_dir_open(path, 0, NULL);
    for (const char *name; directory && (name = g_dir_read_name(directory));)
        g_array_append_vals(threads, &(pid_t){(pid_t)g_ascii_strtoll(name, NULL, 10)}, 1);
    return threads;
}

GArray *process_children(const struct process *process)
{
    GArray *children = g_array_new(FALSE, FALSE, sizeof(pid_t));
    g_autoptr(GArray) threads = process_threads(process);
    for (guint i = 0; i < threads->len; i++) {
        g_autofree char *entry = g_strdup_printf("task/%d/children", g_array_index(threads, pid_t, i));
        g_autoptr(GString) pids = process_entry(process, entry);
        char *rest = pids->str;
        for (pid_t child; (child = (pid_t)g_ascii_strtoll(rest, &rest, 10));)
            g_array_append_val(children, child);
    }
    return children;
}

/* glibc registers a list of robust mutexes for each thread, whose head is a field of the descriptor. */
uint64_t thread_descriptor_address(pid_t thread)
{
    void *head = NULL;
    size_t bytes;
    return syscall(SYS_get_robust_list, thread, &head, &bytes) == 0 ? (uintptr_t)head : 0;
}
