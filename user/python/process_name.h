/*
 * Derives a short name and a role for a process from its command line, which is an array that ends with NULL.
 * Any thread may call these functions.
 */
#pragma once

#include <glib.h>

/* What a Python command line runs. The strings belong to the command line. */
struct python_program {
    const char *script, *module; /* at most one is set; neither is for -c, or if it is not Python */
};

/* Skips the interpreter's own options, and returns the script or the -m module that follows them. */
struct python_program python_program_of(char *const *arguments);

/*
 * Returns the base name of the script or the -m module that Python runs. Without one, it returns the base
 * name of the executable, or "unknown" for an empty command line. The caller frees the result with g_free().
 */
char *program_name(char *const *arguments);

/*
 * Returns the static string "worker", "fork server" or "resource tracker" if the command line is one that the
 * multiprocessing module uses to start such a process. Otherwise it returns NULL.
 */
const char *multiprocessing_role(char *const *arguments);
