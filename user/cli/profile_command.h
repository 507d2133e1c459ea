/*
 * The default command. It attaches to a job or launches one, runs the main thread's event loop until it is
 * time to stop, writes the result, and detaches.
 */
#pragma once

#include "cli/options.h"

/*
 * Runs the command on the main thread. Returns the exit status, which is that of a launched command if the
 * command has exited. On failure it sets `error`, and still writes what was recorded before the failure.
 */
int profile_command(const struct options *options, GError **error);
