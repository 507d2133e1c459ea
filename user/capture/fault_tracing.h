/*
 * Turns the page fault tracepoints off while they are costly and there is nothing for them to find.
 *
 * The kernel runs these tracepoints for every process on the machine, and the call alone adds several percent
 * to a fault. So on a machine with many faults they are on only while the job's pages grow. Only the main
 * thread calls these functions.
 */
#pragma once

#include "collect/collector.h"

struct fault_tracing;

/* Never returns NULL. `max_slowdown` is a ratio above 1, and the other arguments must outlive the result. */
struct fault_tracing *fault_tracing_new(double max_slowdown, struct bpf_handle *bpf,
                                        struct collector *collector);
void fault_tracing_free(struct fault_tracing *tracing);

/*
 * Call it about once a second. `seconds` is the time since the attach. `has_growth` says that the RSS of some
 * process is rising, and that its heap does not explain that; or that tmpfs files are growing.
 */
void fault_tracing_check(struct fault_tracing *tracing, double seconds, bool has_growth);

bool fault_tracing_is_on(const struct fault_tracing *tracing);

/* Returns whether the tracepoints cost too much when they were last on. */
bool fault_tracing_is_costly(const struct fault_tracing *tracing);
