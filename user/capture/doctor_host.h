/* Whether this machine, and this process's place in it, allow a profile. */
#pragma once

#include "capture/doctor_result.h"
#include "probe/bpf_handle.h"

/* Returns the loaded programs, or NULL. It probes nothing but itself. */
struct bpf_handle *check_host(GArray *checks, struct bpf_settings settings);
