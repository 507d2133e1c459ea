/* The name that the threading module has for a thread. Before 3.14 the kernel is never told it. */
#pragma once

#include "python/interpreter.h"

/* NULL unless `object` is the threading.Thread whose native id, as the target sees it, is `tid`. */
char *read_thread_name(const struct interpreter *python, uint64_t object, uint32_t tid);
