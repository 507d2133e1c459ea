/* The files as one process sees them: from its root, with its rights. It outlives the process. */
#pragma once

#include "proc/process.h"

#define SOURCE_FILE_BYTES_MAX (16 << 20)
#define SOURCE_LINE_BYTES_MAX 200

struct vantage;

/* NULL if the process has gone. */
struct vantage *vantage_new(const struct process *process);

/* Each share is freed on its own, from any thread. */
struct vantage *vantage_share(struct vantage *vantage);
void vantage_free(struct vantage *vantage);

double vantage_age_seconds(const struct vantage *vantage);

/* A regular file, to read, with the calling thread's rights; else -1. The vantage may be NULL. */
int vantage_open(const struct vantage *vantage, const char *path);

/*
 * One line of a regular file, trimmed. NULL if it cannot be read, or the file was written after this time
 * since the epoch. The calling thread keeps the process's rights, so it must have no other work.
 */
char *vantage_read_line(const struct vantage *vantage, const char *path, int32_t line,
                        double written_by_seconds);
