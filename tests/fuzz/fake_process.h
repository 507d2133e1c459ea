/*
 * A struct process whose entries in /proc are ordinary files. The profiler's real readers work on it, and get
 * the same results on every run, wherever the fuzzer's own memory is mapped. The functions abort on failure.
 */
#pragma once

#include "proc/process.h"

/*
 * Returns a process whose memory and pagemap are zero-filled, writable files. It lasts until the program
 * exits.
 */
struct process *fake_process_new(void);

/* Creates an entry of /proc/PID, such as "maps", as a link to an open file. The descriptor must stay open. */
void fake_process_link(struct process *process, const char *entry, int fd);

/* Returns the descriptor of a new, empty file in memory. The caller owns it. */
int scratch_file_new(void);

/* Replaces the file's contents. */
void scratch_file_set(int fd, const void *data, size_t bytes);
