/*
 * A hardware watchpoint on one word, in every thread of one process. It uses a debug
 * register of the processor, so nothing is written to the target, and the kernel disarms it if the profiler
 * dies.
 *
 * One thread at a time may use a watchpoint. Only watchpoint_disable() may be called under the collect lock.
 */
#pragma once

#include "probe/bpf_handle.h"
#include "probe/image.h"

/* A process with more threads than this is not watched. */
#define WATCHPOINT_THREADS_MAX 1024

struct watchpoint;

/*
 * Watches stores to the word at `address`, until the guard in `record` fails. Threads that start later are
 * watched too, and forked children are not. Returns NULL and sets `error` on failure: to ERROR_BUSY if a
 * thread has no free debug register, and to ERROR_NO_PROCESS if the process has ended. The handle must
 * outlive it.
 */
struct watchpoint *watchpoint_arm(struct bpf_handle *bpf, const struct image *image, uint64_t address,
                                  struct watchpoint_record record, GError **error);

/* Stops the traps, and keeps the debug registers. */
void watchpoint_disable(const struct watchpoint *watchpoint);

void watchpoint_free(struct watchpoint *watchpoint);
DEFINE_SCOPED(watchpoint)
