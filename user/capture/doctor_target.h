/*
 * The checks of `pyheapbpf doctor` that concern one process: whether it can be profiled, in which modes, and
 * with what limitations. The process is only read.
 */
#pragma once

#include "capture/doctor_result.h"
#include "probe/bpf_handle.h"

/*
 * Runs the checks, and appends their results to `checks`. `bpf` is the result of check_host(); if it is NULL,
 * the checks of the two modes are skipped. Call it from the main thread.
 */
void check_target(GArray *checks, pid_t pid, const struct bpf_handle *bpf, struct bpf_settings settings);
