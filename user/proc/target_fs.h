/* The files as one process sees them: from its root, with its rights. It outlives the process. */
#pragma once

#include "proc/process.h"

#define SOURCE_FILE_BYTES_MAX (16 << 20)
#define SOURCE_LINE_BYTES_MAX 200

struct target_fs;

/* NULL if the process has gone. */
struct target_fs *target_fs_new(const struct process *process);

/* Each share is freed on its own, from any thread. */
struct target_fs *target_fs_ref(struct target_fs *fs);
void target_fs_free(struct target_fs *fs);

double target_fs_age_seconds(const struct target_fs *fs);

/* A regular file, to read, with the calling thread's rights; else -1. The vantage may be NULL. */
int target_fs_open(const struct target_fs *fs, const char *path);

/*
 * One line of a regular file, trimmed. NULL if it cannot be read, or the file was written after this time
 * since the epoch. The calling thread keeps the process's rights, so it must have no other work.
 */
char *target_fs_read_line(const struct target_fs *fs, const char *path, int32_t line,
                          double written_by_seconds);
