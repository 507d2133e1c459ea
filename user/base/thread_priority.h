/* The scheduling of the threads that must keep up with the target. */
#pragma once

#include <sys/resource.h>
#include <unistd.h>

#include "base/thread.h"

/* At the usual priority, a target with many busy threads would leave these threads too little of a core. */
#define RAISED_NICENESS (-10)

/* Raises the calling thread's priority, if it is allowed to, and leaves signals to the main thread. */
static inline void thread_raise_priority(void)
{
    thread_block_signals();
    setpriority(PRIO_PROCESS, gettid(), RAISED_NICENESS);
}
