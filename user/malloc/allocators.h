/*
 * The entry points of native allocators: the functions that allocate and free blocks, by the names under
 * which glibc, musl, jemalloc, tcmalloc, mimalloc and the C++ runtime export them. Any thread may use this
 * module.
 */
#pragma once

#include <stddef.h>

#include "events.h"

struct named_function {
    const char *name;
    enum probe_role role; /* how a probe interprets the arguments and the result */
    bool is_common;       /* it is called so often that a single-stepped probe on it deserves a warning */
};

/*
 * The table ends with a row whose name is NULL. Return probes depend on two properties of its functions: only
 * those with the role PROBE_NEW can throw an exception, and none switches stacks.
 */
extern const struct named_function allocator_functions[];

/*
 * Returns whether glibc's function of this name does nothing but jump to free(). Hooking both would count
 * each of its calls twice.
 */
bool glibc_forwards_to_free(const char *name);
