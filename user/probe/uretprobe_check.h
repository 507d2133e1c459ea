/* A return probe diverts the target through the kernel's trampoline, which some processes do not survive. */
#pragma once

#include "probe/uprobe_links.h"
#include "proc/process.h"

/* What has been learned of this kernel. It starts as zeros. */
struct uretprobe_check {
    bool passes_seccomp;
};

bool uretprobe_check_process(struct uretprobe_check *known, const struct probe_programs *programs,
                             const struct process *process, GError **error);
