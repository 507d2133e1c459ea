/* One process between two execs, held by pidfd and read through /proc. Only a halt stops it. */
#pragma once

#include <stdint.h>
#include <sys/types.h>

#include "base/cleanup.h"
#include "base/error.h"
#include "base/ranges.h"
#include "proc/oom_risk.h"

struct process {
    pid_t pid;
    int pidfd;        /* readable once the process has exited */
    int directory_fd; /* /proc/PID, which a reused PID does not take over */
    int memory_fd, pagemap_fd;
    struct oom_risk *oom_risk;
};

/* Or else an id would mean one process to /proc, and another to the system calls. */
bool check_proc_is_ours(GError **error);

struct process *process_open(pid_t pid, GError **error);
/* For one that ended before it could be opened. Nothing can be read from it. */
struct process *process_gone(pid_t pid);
void process_free(struct process *process);
DEFINE_SCOPED(process)

bool process_has_exited(const struct process *process);

/* False from the moment that an exec or an exit drops the memory, which is before BPF hears of either. */
bool process_has_memory(const struct process *process);

/* As the child of a vfork does, until its exec. Stopping it would not stop those who use that memory. */
bool process_borrows_memory(const struct process *process);

/*
 * Whatever reads the process many times calls this before each read, and stops if it returns false: the
 * process is then about to run out of memory. See oom_risk.h.
 */
bool process_await_safe_reading(const struct process *process, gint64 timeout_us);

/* Entries of /proc/PID/pagemap, one for each page. Returns how many it could read. */
size_t process_read_pagemap(const struct process *process, uint64_t first_page, uint64_t *entries,
                            size_t count);

/* All of it or nothing. Reads fail after an exec. */
bool process_read(const struct process *process, uint64_t address, void *out, size_t bytes);

/* As much as is mapped from there on. Returns how many bytes that is. */
size_t process_read_some(const struct process *process, uint64_t address, void *out, size_t bytes);

/* To memory that the process could write itself. All of it, or it sets errno. */
bool process_write(const struct process *process, uint64_t address, const void *data, size_t bytes);

/* 0 if unreadable. */
uint64_t process_read_word(const struct process *process, uint64_t address);

/* The main thread; once that has exited, the eldest that has not. */
pid_t process_live_thread(const struct process *process);

/* An entry of /proc/PID, as that thread has it. Sets errno. */
int process_open_entry(const struct process *process, const char *entry, int flags);

/* An O_PATH descriptor of the very file, even if it is deleted or in another mount namespace. Sets errno. */
int process_mapped_file(const struct process *process, struct range mapping);

/* An entry's contents, with a NUL after them; empty if it cannot be read. */
GString *process_entry(const struct process *process, const char *entry);

/* One value of /proc/PID/status; empty if there is none. */
char *status_field(const GString *status, const char *field);
uint64_t status_bytes(const GString *status, const char *field);
char *process_status(const struct process *process, const char *field);

/* The command line, which is empty for a kernel thread. */
GStrv process_arguments(const struct process *process);

double process_age_seconds(const struct process *process);

/* Where it comes from; zeros if it has gone. */
struct lineage {
    pid_t parent;
    bool is_fork; /* it has run no exec since */
    uint64_t start_ticks, code_start;
    uint64_t stack_start; /* 0 unless it was chosen at random, since strangers could then have the same */
};

struct lineage process_lineage(const struct process *process);

/* Of all of its threads, past and present; zeros if it has gone. */
struct cpu_time {
    double total_seconds, kernel_seconds;
    double page_faults;
};

struct cpu_time process_cpu_time(const struct process *process);

/* Quick and rough. */
uint64_t process_resident_bytes(const struct process *process);

/* Arrays of pid_t. */
GArray *process_threads(const struct process *process);
GArray *process_children(const struct process *process);
