/* The functions through which an allocator's blocks come and go, by the names that allocators export. */
#pragma once

#include <stddef.h>

#include "events.h"

struct named_function {
    const char *name;
    enum probe_role role;
    bool is_common; /* called often enough that single-stepping it would be felt */
};

/* Ends with a row that has no name. Only those of PROBE_NEW can throw, and none switches stacks. */
extern const struct named_function allocator_functions[];

/* Whether glibc's function of this name only jumps to free. A hook on both would count its blocks twice. */
bool glibc_forwards_to_free(const char *name);
