/* Probes on this program's own trial functions. */
#pragma once

#include "arch/machine.h"
#include "probe/uprobe_links.h"

struct self_probe_site {
    test_function *function;
    uint64_t cookie;
    unsigned when;
};

/* They fire in process `pid`, if that runs this program. */
struct uprobe_links *self_probe_attach(const struct probe_programs *programs, pid_t pid,
                                       const struct self_probe_site *own, size_t count, GError **error);
