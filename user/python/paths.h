/*
 * Shortens the paths of source files for display, and tells library code from the user's code. It looks only
 * at the text of a path and never at the file system. Any thread may call these functions.
 */
#pragma once

#include <stdbool.h>

#include <glib.h>

/*
 * Returns the directories that the user's files are shown relative to: the script's directory, if the command
 * line names a script, and then the working directory. `arguments` ends with NULL. A working directory that
 * is NULL or relative counts as "/". The caller frees the result with g_strfreev().
 */
GStrv source_roots(const char *working_directory, char *const *arguments);

/*
 * Returns the path to display, which the caller frees with g_free(). A library's file is relative to the
 * directory that it is imported from. A file under one of `roots` is relative to the first that matches. Any
 * other file keeps its whole path.
 *
 * Sets `in_library` for installed packages, the standard library, frozen modules and pip's launcher scripts.
 */
char *shorten_path(char *const *roots, const char *path, bool *in_library);
