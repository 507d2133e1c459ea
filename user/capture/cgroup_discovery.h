/* Finds the Python processes of some cgroups as they appear, at a small cost however many others there are.
 */
#pragma once

#include "probe/bpf_handle.h"

struct scout;

/* `paths` are as the user gave them. */
struct scout *scout_new(const GPtrArray *paths, GError **error);
void scout_free(struct scout *scout);
DEFINE_SCOPED(scout)

bool scout_is_due(const struct scout *scout);

/*
 * An array of pid_t, the eldest first, without those that the kernel follows. `kernel` is NULL for a look at
 * all. `trouble` tells of processes that could not be looked at.
 */
GArray *scout_look(struct scout *scout, const struct kernel *kernel, GError **trouble);

/* Whether all its cgroups were removed, and have not been made again in a while. */
bool scout_has_lost_all(const struct scout *scout);
