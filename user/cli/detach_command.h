/* `pyheapbpf detach`: removes the shim that a killed --inject run left in a process. */
#pragma once

#include "cli/options.h"

/*
 * Runs the command on the main thread, and returns the exit status. It sets `error` if a named process is not
 * a usable target. It prints the failures to remove a shim itself.
 */
int detach_command(const struct options *options, GError **error);
