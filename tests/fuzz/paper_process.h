/*
 * A process whose entries in /proc are plain files. The real readers work on it, and find the same each time,
 * wherever the fuzzer's own memory lies.
 */
#pragma once

#include "proc/process.h"

/* Its memory and its page map are empty, and can be written. It lasts until the program exits. */
struct process *paper_process_new(void);

/* Makes the entry a link to a file that is open. */
void paper_process_link(struct process *process, const char *entry, int fd);

/* A file in memory, and the replacing of all that it holds. */
int scratch_file_new(void);
void scratch_file_set(int fd, const void *data, size_t bytes);
