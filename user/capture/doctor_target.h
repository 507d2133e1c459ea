/* Whether one process can be profiled, and how well. It is only read. */
#pragma once

#include "capture/doctor_result.h"
#include "probe/bpf_handle.h"

/* `kernel` is NULL if the programs did not load. */
void check_target(GArray *checks, pid_t pid, const struct bpf_handle *bpf, struct bpf_settings settings);
