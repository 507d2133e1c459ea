/* Probes on this program's own trial functions. */
#pragma once

#include "probe/uprobe_links.h"
#include "arch/machine.h"

struct own_site {
    trial_function *function;
    uint64_t cookie;
    unsigned when;
};

/* They fire in process `pid`, if that runs this program. */
struct links *probe_own_functions(const struct probe_programs *programs, pid_t pid,
                                  const struct own_site *own, size_t count, GError **error);
