/*
 * Attaches uprobes to the profiler's own test functions, so that the cost and the safety of a probe can be
 * tested without touching a target.
 */
#pragma once

#include "arch/machine.h"
#include "probe/uprobe_links.h"

/* Like struct probe_site, but for one of the test functions in arch/machine.h. */
struct self_probe_site {
    test_function *function;
    uint64_t cookie;
    unsigned when; /* AT_CALL, AT_RETURN or both */
};

/*
 * Attaches to the `count` sites at `own`. The probes fire only in process `pid`, and only if that process
 * runs this executable. The result, the errors and the threading rule are those of uprobe_links_attach().
 */
struct uprobe_links *self_probe_attach(const struct probe_programs *programs, pid_t pid,
                                       const struct self_probe_site *own, size_t count, GError **error);
