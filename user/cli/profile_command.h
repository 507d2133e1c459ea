/* Attaches or launches, writes the results, and stops. */
#pragma once

#include "cli/options.h"

/* Returns the exit status. A failure sets the error, and still writes what was recorded before it. */
int profile_command(const struct options *options, GError **error);
