/*
 * Finds the user who ran sudo. The profiler runs launched commands as that user, and makes that user the
 * owner of its output files.
 */
#pragma once

#include <pwd.h>

/*
 * Returns that user's account, or NULL if the profiler is not running as root under sudo. The result is
 * static storage that the next call, or any getpwuid() or getpwnam(), overwrites. So this function is not
 * thread-safe.
 */
const struct passwd *sudo_user(void);
