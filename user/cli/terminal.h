/*
 * Fits the summary to a terminal: its height, and whether it shows colour. Only the main thread calls this
 * module.
 *
 * A `terminal_fd` is a descriptor that is known to be a terminal, or -1 for any other kind of output.
 */
#pragma once

#include "cli/options.h"

/* Returns the report options for the user's view, with the terminal's height and colour setting. */
struct report_options terminal_options(int terminal_fd, const struct options *options);

/* Returns whether the output is a terminal that understands escape sequences. */
bool terminal_is_capable(int terminal_fd);

/* Renders the summary for display on stderr. The caller owns the result. */
GBytes *render_summary_for_stderr(const struct snapshot *snapshot, const struct options *options);
