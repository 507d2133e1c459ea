/*
 * Shortens the paths of source files for display, and tells library code from the user's code. It looks only
 * at the text of a path and never at the file system. Any thread may call these functions, except where a
 * comment says otherwise.
 */
#pragma once

#include <stdbool.h>

#include <glib.h>

/*
 * Sets the packages of --mine, which every later source_roots() includes. The array ends with NULL, and must
 * outlive those calls. Call this before any other thread starts.
 */
void source_roots_set_own_packages(char *const *packages);

/*
 * Returns what counts as the user's own code in a process. The caller frees the result with g_strfreev().
 *
 * The first entries are names of installed packages: those of the entry point and of --mine. The others are
 * the absolute directories that the user's files are shown relative to: the script's directory, if the
 * command line names a script, and last the working directory. `arguments` ends with NULL. A working
 * directory that is NULL or relative counts as "/".
 */
GStrv source_roots(const char *working_directory, char *const *arguments);

/*
 * Returns the absolute path of the script that the command line runs, if it may be a console script, and
 * otherwise NULL. The caller frees it. `roots` are the source_roots() of the same command line.
 */
char *console_script_path(char *const *roots, char *const *arguments);

/* Takes `package`, which the console script has named, and adds it. The array stays at the same address. */
void source_roots_set_console_package(GStrv roots, char *package);

/*
 * Returns the path to display, which the caller frees with g_free(). A file of an installed package or of the
 * standard library is relative to the directory that it is imported from. A file under one of `roots` is
 * relative to the first that matches. Any other file keeps its whole path.
 *
 * Sets `in_library` for the standard library, frozen modules, console scripts, and the installed packages
 * that `roots` does not name.
 */
char *shorten_path(char *const *roots, const char *path, bool *in_library);
