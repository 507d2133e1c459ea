/*
 * Finds the Python processes of the whole machine. It only reads /proc and the programs' files. Any thread
 * may call it, but not under the collect lock.
 */
#pragma once

#include <stdint.h>
#include <sys/types.h>

#include "base/error.h"

struct python_process {
    pid_t pid;
    char *name;      /* such as "train.py worker"; it comes from the target */
    char *version;   /* NULL if the profiler may not read the process, whose command only looks like Python */
    char *container; /* "" outside a container */
    bool is_supported;
    int64_t rank;                        /* negative if it has none */
    uint64_t resident_bytes, tree_bytes; /* its own, and with those of its descendants */
    GPtrArray *children; /* those of which it is the nearest Python ancestor, the largest tree first */
};

/* Returns the processes that have no Python ancestor, the largest tree first. Freeing the array frees them
 * all. */
GPtrArray *python_jobs_list(void);
