/*
 * A handle on one process, through a pidfd and /proc. The handle keeps referring to the same process even if
 * its PID is reused. Access to memory is tied to one program: after an exec, reads fail, and the process must
 * be opened again. Nothing here stops the process.
 *
 * A struct process does not change after it is opened, so any number of threads may use it at once. Unless a
 * comment says otherwise, the caller owns each string or array that a function returns.
 */
#pragma once

#include <stdint.h>
#include <sys/types.h>

#include "base/cleanup.h"
#include "base/error.h"
#include "base/ranges.h"
#include "proc/oom_risk.h"

struct process {
    pid_t pid;                 /* in the profiler's PID namespace */
    int pidfd;                 /* becomes readable when the process exits */
    int directory_fd;          /* /proc/PID; it does not follow the PID to a new process */
    int memory_fd, pagemap_fd; /* /proc/PID/mem and /proc/PID/pagemap, for reading */
    struct oom_risk *oom_risk;
};

/*
 * Checks that /proc belongs to the profiler's PID namespace. If it did not, a PID would mean one process in
 * /proc and another in system calls. Returns false and sets `error` if the check fails.
 */
bool check_proc_is_ours(GError **error);

/*
 * Opens a process, and returns a handle that the caller owns. On failure it returns NULL and sets `error`.
 * The kind is ERROR_NO_PROCESS if the process does not exist or has exited, ERROR_NOT_PYTHON if it has no
 * memory of its own, and ERROR_DENIED if the profiler may not read it.
 */
struct process *process_open(pid_t pid, GError **error);

/*
 * Returns a handle with no open descriptors, which the caller owns. It stands for a process that exited
 * before it could be opened: process_has_exited() is true of it, and every read fails.
 */
struct process *process_new_unopened(pid_t pid);

/*
 * Returns a handle that the caller owns, through which only the files of /proc/PID can be read. It needs no
 * permission, and is never NULL.
 */
struct process *process_open_directory(pid_t pid);

/* Closes the handle. No other thread may still use it. `process` may be NULL. */
void process_free(struct process *process);
DEFINE_SCOPED(process)

/* Returns whether all threads of the process have exited. A zombie has exited. */
bool process_has_exited(const struct process *process);

/*
 * Returns whether the address space that was opened still exists. It turns false as soon as an exec or an
 * exit drops that address space, which is before the BPF programs report either event.
 */
bool process_has_memory(const struct process *process);

/*
 * Returns whether the process runs in its parent's address space, as the child of vfork() does until its
 * exec. Stopping such a process would not stop the other threads that use its memory.
 */
bool process_shares_parent_memory(const struct process *process);

/*
 * Waits while the process is close to an OOM kill, and returns false if it still is after the timeout. Code
 * that reads the process many times calls this before each read, and stops if it returns false; oom_risk.h
 * explains why. Under the collect lock, the timeout must be 0.
 */
bool process_await_safe_reading(const struct process *process, gint64 timeout_us);

/* The bits of a pagemap entry, from the kernel's Documentation/admin-guide/mm/pagemap.rst. */
#define ENTRY_PRESENT (1ULL << 63)
#define ENTRY_SWAPPED (1ULL << 62)
#define ENTRY_FILE (1ULL << 61)
#define ENTRY_GUARD (1ULL << 58)
#define ENTRY_EXCLUSIVE (1ULL << 56)
#define ENTRY_FRAME ((1ULL << 55) - 1)
#define ENTRY_SWAP_TYPE_BITS 5

/*
 * Reads the /proc/PID/pagemap entries of `count` pages, starting at page number `first_page`. Returns how
 * many entries it read. Pages, frames and swap offsets are all in units of PAGE_BYTES, whatever the kernel's
 * page size is.
 */
size_t process_read_pagemap(const struct process *process, uint64_t first_page, uint64_t *entries,
                            size_t count);

/*
 * Copies `bytes` bytes of the process's memory to `out`. Returns false if any of them cannot be read, and
 * `out` may then be partly written. The read faults in pages that are not resident; proc/mem_reader avoids
 * that.
 */
bool process_read(const struct process *process, uint64_t address, void *out, size_t bytes);

/*
 * Like process_read(), but stops at the first address that cannot be read. Returns how many bytes it copied.
 */
size_t process_read_some(const struct process *process, uint64_t address, void *out, size_t bytes);

/*
 * Writes to the process's memory, and returns whether all bytes were written. Use it only for memory that the
 * process could write itself. If a system call failed, errno says why.
 */
bool process_write(const struct process *process, uint64_t address, const void *data, size_t bytes);

/* Returns the 64-bit word at `address`, or 0 if it cannot be read. */
uint64_t process_read_word(const struct process *process, uint64_t address);

/*
 * Returns the id of the main thread or, if that has exited, of the oldest thread that has not. Returns the
 * PID if no thread is left.
 */
pid_t process_live_thread(const struct process *process);

/*
 * Opens a file of /proc/PID, such as "maps". If the main thread has exited, many of those files are empty, so
 * it opens the file of process_live_thread() instead. Returns a descriptor that the caller closes, or -1 with
 * errno set.
 */
int process_open_entry(const struct process *process, const char *entry, int flags);

/*
 * Opens the file behind a mapping, even if the file is deleted or is in another mount namespace. `mapping`
 * must be the mapping's exact range. Returns an O_PATH descriptor that the caller closes, or -1 with errno
 * set.
 */
int process_mapped_file(const struct process *process, struct range mapping);

/* Returns the contents of a file of /proc/PID; never NULL. The string is empty if the file cannot be read. */
GString *process_entry(const struct process *process, const char *entry);

/*
 * Returns the value of a field, such as "PPid", in the text of /proc/PID/status. It is empty if there is no
 * such field.
 */
char *status_field(const GString *status, const char *field);

/*
 * Returns the value of a field that is in kB, such as "VmRSS", in bytes. Returns 0 if there is no such field.
 */
uint64_t status_bytes(const GString *status, const char *field);

/* Reads /proc/PID/status, and returns status_field() of it. */
char *process_status(const struct process *process, const char *field);

/* Returns the command line. It has no arguments for a kernel thread, or for a process that has exited. */
GStrv process_arguments(const struct process *process);

/*
 * Returns the time since the process was forked. If its entry in /proc is gone, returns the time since boot.
 */
double process_age_seconds(const struct process *process);

/*
 * The fields of /proc/PID/stat that show which process another was forked from, even after its parent has
 * exited.
 */
struct lineage {
    pid_t parent;
    bool is_fork;         /* it has not called exec since it was forked */
    uint64_t start_ticks; /* when it was forked, in clock ticks since boot */
    uint64_t code_start;  /* the address of the program's code */
    /*
     * The address of the main stack, which an exec chooses at random and a fork keeps. It is 0 if addresses
     * are not randomised, because unrelated processes could then have the same one.
     */
    uint64_t stack_start;
};

/* Returns the lineage of the process, or zeros if its entry in /proc is gone. */
struct lineage process_lineage(const struct process *process);

/* Totals over all threads of a process, including those that have exited. */
struct cpu_time {
    double total_seconds; /* in user and kernel mode */
    double kernel_seconds;
    double page_faults;     /* minor faults only */
    double waiting_seconds; /* for which the main thread was ready to run but had no CPU */
};

/* Returns the totals of the process, or zeros if its entry in /proc is gone. */
struct cpu_time process_cpu_time(const struct process *process);

/* Returns the exact CPU time of all its threads, which rises whenever one runs. Returns 0 on failure. */
uint64_t process_cpu_ns(const struct process *process);

/*
 * Returns the RSS from the kernel's counters, which are quick to read but approximate. Returns 0 on failure.
 */
uint64_t process_resident_bytes(const struct process *process);

/* Returns the ids of the process's threads as an array of pid_t, which is empty on failure. */
GArray *process_threads(const struct process *process);

/*
 * Returns an address inside the C library's descriptor of a thread, which is at the top of its stack unless
 * it is the main thread. Returns 0 if it is not known, as with musl.
 */
uint64_t thread_descriptor_address(pid_t thread);

/* Returns the children of all of the process's threads as an array of pid_t, which is empty on failure. */
GArray *process_children(const struct process *process);
