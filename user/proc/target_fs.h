/*
 * Opens files as a target process would: from its root directory and, for source files, with its credentials.
 * The profiler runs as root and the target chooses the paths, so a path must not lead out of the target's
 * container or reveal text that the target could not read.
 *
 * A struct target_fs stays usable after the process exits. It never changes and its reference count is
 * atomic, so any number of threads may use it at once.
 */
#pragma once

#include "proc/process.h"

#define SOURCE_FILE_BYTES_MAX (16 << 20) /* larger source files are not read */
#define SOURCE_LINE_BYTES_MAX 200        /* longer lines are cut, and end with "..." */

struct target_fs;

/*
 * Records the root directory and the credentials that the process has at this moment. Returns a reference
 * that the caller owns, or NULL if they cannot be read, as when the process has exited.
 */
struct target_fs *target_fs_new(const struct process *process);

/* Adds a reference and returns `fs`. target_fs_free() drops one reference, and accepts NULL. */
struct target_fs *target_fs_ref(struct target_fs *fs);
void target_fs_free(struct target_fs *fs);

/* Returns the time since target_fs_new(). The process may have changed its root or credentials since then. */
double target_fs_age_seconds(const struct target_fs *fs);

/*
 * Opens a file for reading, and resolves `path` and its symbolic links inside the target's root. It uses the
 * calling thread's credentials. Returns a descriptor that the caller closes. Returns -1 if the file cannot be
 * opened, is empty or is not a regular file, or if `fs` is NULL.
 */
int target_fs_open(const struct target_fs *fs, const char *path);

/*
 * Returns line number `line` of a source file, counted from 1, without the white space around it. The caller
 * frees it. Returns NULL if the line is blank or cannot be read, or if the file was modified after
 * `written_by_seconds`, a Unix time. `fs` must not be NULL.
 *
 * This function switches the calling thread to the target's credentials and does not switch back. Call it
 * only from a thread that does no other work.
 */
char *target_fs_read_line(const struct target_fs *fs, const char *path, int32_t line,
                          double written_by_seconds);
