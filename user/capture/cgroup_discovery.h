/* Finds the Python processes of some cgroups as they appear, at a small cost however many others there are.
 */
#pragma once

#include "probe/bpf_handle.h"

struct cgroup_discovery;

/* `paths` are as the user gave them. */
struct cgroup_discovery *cgroup_discovery_new(const GPtrArray *paths, GError **error);
void cgroup_discovery_free(struct cgroup_discovery *discovery);
DEFINE_SCOPED(cgroup_discovery)

bool cgroup_discovery_is_due(const struct cgroup_discovery *discovery);

/*
 * An array of pid_t, the eldest first, without those that the kernel follows. `kernel` is NULL for a look at
 * all. `trouble` tells of processes that could not be looked at.
 */
GArray *cgroup_discovery_run(struct cgroup_discovery *discovery, const struct bpf_handle *bpf,
                             GError **trouble);

/* Whether all its cgroups were removed, and have not been made again in a while. */
bool cgroup_discovery_has_lost_all(const struct cgroup_discovery *discovery);
