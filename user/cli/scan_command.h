/*
 * --view holders without -d or -i: one scan of the heap, with no BPF. Only the main thread calls this module.
 */
#pragma once

#include "capture/scanner.h"
#include "cli/options.h"

/*
 * Runs the command. Returns the exit status, and sets `error` if that is not 0. A reader that closes the pipe
 * early is not a failure.
 */
int scan_command(const struct options *options, GError **error);

/*
 * Waits for the running scan, if there is one, and shows its progress. It does not collect the result. A stop
 * signal cancels the scan. Returns false if stop_signals_count() has counted one.
 */
bool await_scan(struct scanner *scanner);
