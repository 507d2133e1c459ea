/* The text of --help. The man page and the shell completions in packaging/ list the same options. */
#pragma once

#include "cli/options.h"

/* Returns the help of a command, as a static string that ends in a newline. Any thread may call it. */
const char *help_text(enum action action);
