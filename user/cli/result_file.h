/*
 * Creates the files and directories that hold results. A file appears complete or not at all. Only its owner
 * can read it, because results show source code, and under sudo the owner is the user who ran sudo.
 *
 * The main thread calls these functions, except where one says otherwise.
 */
#pragma once

#include <stdint.h>

#include "base/error.h"
#include "base/writer.h"

/*
 * Finds out who must own the files, which only the main thread can do. Call it, or result_file_check(),
 * before another thread writes a file.
 */
void result_file_look_up_owner(void);

/*
 * Checks that the file could be written, without changing any existing file. Returns false and sets `error`
 * if not; the message names the file as `shown`.
 */
bool result_file_check(const char *path, const char *shown, GError **error);

/*
 * Creates or replaces the file atomically, and adds its size on disk to `written_bytes`. Returns false and
 * sets `error` on failure. Call it from a task of `writer`, on that writer's thread.
 */
bool result_file_write(struct writer *writer, const char *path, GBytes *contents, uint64_t *written_bytes,
                       GError **error);

/*
 * Opens a symbolic link, a device or a pipe for writing. result_file_write() would replace such a path with a
 * regular file. Returns a descriptor that the caller closes, or -1 with `error` set.
 */
int result_file_open_in_place(const char *path, GError **error);

/* Creates the directory and its parents, unless it exists. Returns false and sets `error` on failure. */
bool result_directory_make(const char *path, GError **error);

/* Sets `error` from errno, to ERROR_CLOSED_PIPE for EPIPE, and returns false. Any thread may call it. */
bool cannot_write(GError **error, const char *path);
