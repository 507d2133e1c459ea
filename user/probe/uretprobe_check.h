/*
 * Checks that return probes (uretprobes) are safe in a process. A return probe replaces a function's return
 * address with that of a trampoline that the kernel provides. On some kernels that crashes a process which
 * has a shadow stack, or a seccomp filter that forbids the trampoline's system call.
 */
#pragma once

#include "probe/uprobe_links.h"
#include "proc/process.h"

/* Caches what has been learned about the running kernel. Initialise it to zeros. */
struct uretprobe_check {
    bool passes_seccomp; /* the trampoline's system call bypasses seccomp filters, or it makes none */
};

/*
 * Returns false and sets `error` if return probes could harm the process. For a process with a seccomp
 * filter, it may fork a child and probe that to test the kernel, so it must not be called under the collect
 * lock. Only one thread at a time may use `known`.
 */
bool uretprobe_check_process(struct uretprobe_check *known, const struct probe_programs *programs,
                             const struct process *process, GError **error);
