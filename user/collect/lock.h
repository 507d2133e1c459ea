/*
 * The collect lock: the one mutex that protects the job, the recorder and the ring buffer's reader.
 *
 * No events are read while a thread holds it, so the kernel's ring buffer fills meanwhile. These rules keep
 * each hold short:
 *
 * 1. Only this folder takes the lock. Other folders call collector.h and page_poll.h, which return copies.
 * 2. Under the lock, never sleep, call ptrace, attach a probe, parse ELF or read much of a target's memory.
 *    Copy the inputs, unlock, do the work, lock again, check that the process is unchanged, and apply the
 *    result. The functions that do such work check this rule with assert_may_block().
 *    Short reads of /proc and of single objects are allowed, since the next event may depend on them.
 * 3. The attach lock (attach_thread.c) is taken before this lock. The line cache's lock and the locks of the
 *    queues may be taken under it.
 *
 * The lock is not recursive.
 */
#pragma once

#include "base/blocking.h"

/* Holds the lock from here to the end of the enclosing block. */
#define COLLECT_LOCKED()                                                                                     \
    __attribute__((cleanup(collect_unlock_at_exit), unused)) const bool locked_scope = collect_lock()

/* Releases the lock from here to the end of the enclosing block. Anything under the lock may change. */
#define COLLECT_UNLOCKED()                                                                                   \
    __attribute__((cleanup(collect_lock_at_exit), unused)) const bool unlocked_scope = collect_unlock()

#define assert_collect_locked() g_assert(blocking_is_forbidden)

/* These four are for the macros above. The first two always return true. */
bool collect_lock(void);
bool collect_unlock(void);
void collect_lock_at_exit(const bool *scope);
void collect_unlock_at_exit(const bool *scope);
