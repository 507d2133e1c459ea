/*
 * `pyheapbpf doctor`: prints the checks of the host and of the named processes, with a fix for each failure.
 */
#pragma once

#include "cli/options.h"

/*
 * Runs the command on the main thread. Returns the exit status, which is 0 if attaching with the same options
 * would work.
 */
int doctor_command(const struct options *options);
