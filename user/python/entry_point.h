/*
 * Finds the package of a process's entry point, which counts as the user's own code even if it is installed.
 * A package is given by its top-level name, and launchers and tools such as gunicorn or pytest are never
 * returned. Any thread may call these functions.
 */
#pragma once

#include "proc/target_fs.h"

/* Returns whether the text is a Python name, or several with dots between them. Dashes count as letters. */
bool is_package_name(const char *text);

/* Returns the package of a module name or a relative path, which the caller frees, or NULL for a tool. */
char *entry_package_of(const char *module);

/*
 * Adds the packages that the command line names: that of the -m module, and that of the application which a
 * server is told to load, as in `gunicorn shop.wsgi:app` or `celery -A shop`.
 */
void entry_packages_add(GStrvBuilder *packages, char *const *arguments);

/*
 * Returns the package from which a console script imports its main function. The caller frees it. Returns
 * NULL if the file is no such script, if the target could not read it, or if `fs` is NULL.
 *
 * It waits for up to a second, so the caller must not hold the collect lock. Another thread does the reading,
 * and is left behind if the file system hangs.
 */
char *console_script_package(struct target_fs *fs, const char *path);
