/*
 * Checks that slow work stays out of the sections that must be quick. While a thread holds the collect lock,
 * no events are read, and the kernel's ring buffer can overflow. So collect/lock marks the thread, and each
 * function that sleeps, calls ptrace, attaches a probe or parses ELF calls assert_may_block() on entry.
 */
#pragma once

#include <stdbool.h>

#include <glib.h>

/* True while the calling thread holds the collect lock. Only collect/lock sets it. */
extern _Thread_local bool blocking_is_forbidden;

#define assert_may_block() g_assert(!blocking_is_forbidden)
