/* A return probe diverts the target through the kernel's trampoline, which some processes do not survive. */
#pragma once

#include "capture/links.h"
#include "target/process.h"

bool check_return_probes_are_safe(const struct probe_programs *programs, const struct process *process,
                                  GError **error);
