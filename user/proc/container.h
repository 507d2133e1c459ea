/* Finds the cgroup of a container that the user has named. Any thread may call it. */
#pragma once

#include "base/error.h"

/*
 * Returns the directory of the cgroup, which the caller frees. `name` is a container's id or the start of
 * one, its name in Docker, Podman or nerdctl, or the name of its cgroup's own directory, as with runc.
 * Returns NULL if there is no such container, and sets `error` only if there are several.
 */
char *container_find_cgroup(const char *name, GError **error);
