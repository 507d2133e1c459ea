/* The checks of `pyheapbpf doctor` that concern the kernel and the profiler's own privileges. */
#pragma once

#include "capture/doctor_result.h"
#include "probe/bpf_handle.h"

/*
 * Runs the checks, and appends their results to `checks`. It probes no process but the profiler itself.
 * Returns the loaded BPF programs, which the caller owns, or NULL if they cannot be loaded; a failed check
 * then says why. Call it from the main thread.
 */
struct bpf_handle *check_host(GArray *checks, struct bpf_settings settings);
