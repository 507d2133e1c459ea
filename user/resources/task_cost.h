/* Measures what one thread or child process costs. Any thread may call it, but not under the collect lock. */
#pragma once

#include "resources/groups.h"

/*
 * For a thread, that is its stack. For a process, it is the pages that it shares with no other. Both have
 * page tables and the kernel's own memory too. Returns false if the task cannot be measured at the moment.
 */
bool task_cost_measure(const struct task_record *task, struct task_cost *cost);
