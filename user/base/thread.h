/* Helpers that act on the calling thread. */
#pragma once

#include <signal.h>
#include <time.h>

/*
 * Blocks all signals in the calling thread. Worker threads call it first, so that signals go to the main
 * thread.
 */
static inline void thread_block_signals(void)
{
    sigset_t signals;
    sigfillset(&signals);
    pthread_sigmask(SIG_BLOCK, &signals, NULL);
}

/* Returns the CPU time that the calling thread has used, in user and kernel mode together. */
static inline double thread_cpu_seconds(void)
{
    struct timespec used;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &used);
    return (double)used.tv_sec + (double)used.tv_nsec / 1e9;
}
