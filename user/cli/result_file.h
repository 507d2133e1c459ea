/* Files of results. They appear whole or not at all, and only their owner can read them: they show source
 * code. */
#pragma once

#include <stdint.h>

#include "base/error.h"
#include "base/writer.h"

/* Whether the file could be written. It changes no file that exists. `shown` is the name for the error. */
bool result_file_check(const char *path, const char *shown, GError **error);

/* For a task of the writer. Adds what the file takes on the disk to `written_bytes`. */
bool result_file_write(struct writer *writer, const char *path, GBytes *contents, uint64_t *written_bytes,
                       GError **error);

/* For a link, a device or a pipe, which a rename would replace. Returns a descriptor, or -1. */
int result_file_open_in_place(const char *path, GError **error);

/* With its parents, unless it exists. */
bool result_directory_make(const char *path, GError **error);

/* Explains errno, and returns false. A closed pipe is ERROR_CLOSED_PIPE. */
bool cannot_write(GError **error, const char *path);
