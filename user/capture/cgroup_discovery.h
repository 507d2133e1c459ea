/*
 * Finds the Python processes of some cgroups as they appear. A process that is not Python costs one stat() in
 * each listing, so the cost stays small on a busy node. Only the main thread calls it.
 */
#pragma once

#include "probe/bpf_handle.h"

struct cgroup_discovery;

/* `paths` are as the user gave them. Returns NULL and sets `error` if one of them is not a cgroup. */
struct cgroup_discovery *cgroup_discovery_new(const GPtrArray *paths, GError **error);
void cgroup_discovery_free(struct cgroup_discovery *discovery);
DEFINE_SCOPED(cgroup_discovery)

bool cgroup_discovery_is_due(const struct cgroup_discovery *discovery);

/*
 * Returns a new array of pid_t: the Python processes that BPF does not follow yet, oldest first. If `bpf` is
 * NULL, it returns all of them. Sets `warning`, which must point to NULL, if some process could not be
 * examined.
 */
GArray *cgroup_discovery_run(struct cgroup_discovery *discovery, const struct bpf_handle *bpf,
                             GError **warning);

/* Returns whether all its cgroups have been missing for ten seconds. */
bool cgroup_discovery_has_lost_all(const struct cgroup_discovery *discovery);
