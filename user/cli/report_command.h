/* `pyheapbpf report`: loads recordings, subtracts each --base, merges them, and writes the result. */
#pragma once

#include "cli/options.h"

/*
 * Runs the command on the main thread. Returns the exit status, and sets `error` if that is not 0. A reader
 * that closes the pipe early is not a failure.
 */
int report_command(const struct options *options, GError **error);
