/*
 * Reads the name of a threading.Thread from the target. Before 3.14, CPython does not pass that name to the
 * kernel, so /proc does not have it.
 */
#pragma once

#include "python/interpreter.h"

/*
 * Returns the name of the threading.Thread at the address `object`, which the caller frees with g_free().
 * Returns NULL unless there is such an object and its native id is `tid`, a thread id in the target's PID
 * namespace. python/interpreter.h gives the threading rule.
 */
char *read_thread_name(const struct interpreter *python, uint64_t object, uint32_t tid);
