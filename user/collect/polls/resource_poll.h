/*
 * Polls what the kernel keeps for the job besides its pages: threads, child processes, descriptors and tmpfs
 * files, the limits on those, and the accounts of its cgroups. Only the main thread calls these functions,
 * which take the collect lock themselves.
 */
#pragma once

#include "collect/collector.h"

struct resource_poller;

/* Makes the first poll. The collector must have started, and must outlive the result. */
struct resource_poller *resource_poller_new(struct collector *collector);
/* Detaches its tracepoints. Accepts NULL. */
void resource_poller_free(struct resource_poller *poller);

/* Polls if that is due. It does nothing while the results are frozen. Call it a few times a second. */
void resource_poller_poll(struct resource_poller *poller);

/* Adds the last poll to a snapshot from collector_snapshot(), and corrects its forecast. */
void resource_poller_fill(struct resource_poller *poller, struct snapshot *snapshot);

/* Returns whether shared memory has lately risen to a new height. A mapped file gets its line from page
 * faults. */
bool resource_poller_sees_tmpfs_growth(const struct resource_poller *poller);
