/* A return probe diverts the target through the kernel's trampoline, which some processes do not survive. */
#pragma once

#include "probe/uprobe_links.h"
#include "proc/process.h"

/* What has been learned of this kernel. It starts as zeros. */
struct return_safety {
    bool passes_seccomp;
};

bool check_return_probes_are_safe(struct return_safety *known, const struct probe_programs *programs,
                                  const struct process *process, GError **error);
