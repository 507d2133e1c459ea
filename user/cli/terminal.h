/* What a terminal can show. */
#pragma once

#include "cli/options.h"

/* These take a descriptor that is known to be a terminal, or -1 for an output that is none. */

/* With the terminal's rows and colours. */
struct report_options terminal_options(int terminal_fd, const struct options *options);

/* Whether it takes escape sequences. */
bool terminal_is_capable(int terminal_fd);

/* The summary, as it should be shown on stderr. */
GBytes *render_summary_for_stderr(const struct snapshot *snapshot, const struct options *options);
