/* `pyheapbpf ps`, which lists the Python jobs of the machine. Only the main thread calls this module. */
#pragma once

#include "base/error.h"

/* Returns the exit status, and sets `error` if that is not 0. */
int ps_command(GError **error);
