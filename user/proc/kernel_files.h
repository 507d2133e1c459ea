/* Reads numbers from the small text files of /proc and of cgroups. Any thread may call these functions. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include <glib.h>

/* Returns the lines of a file, which the caller frees. There are none if it cannot be read. */
GStrv lines_in(const char *directory, const char *name);

/* Returns the number after `key` on the first line that starts with `key`, or 0 if there is no such line. */
int64_t number_after(char *const *lines, const char *key);

/* Returns the number in a file, or INT64_MAX if the file says "max" or is missing. */
int64_t read_limit(const char *directory, const char *name);

/* Returns the number in a file, or 0 if it is missing. */
int64_t read_number(const char *directory, const char *name);
