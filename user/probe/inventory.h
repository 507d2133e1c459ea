/*
 * Asks the kernel, through BPF, for the job's threads and descriptors and for the sizes of tmpfs files. Only
 * the main thread calls these functions, and not under the collect lock.
 */
#pragma once

#include "probe/bpf_handle.h"

/*
 * These return a new array of struct task_record or of struct descriptor_record, in order of thread id. They
 * return NULL if the kernel could not list them all.
 */
GArray *inventory_tasks(const struct bpf_handle *bpf);
GArray *inventory_descriptors(const struct bpf_handle *bpf);

/* Brings an array of struct tmpfs_record up to date. Returns false on failure. */
bool inventory_measure_tmpfs(const struct bpf_handle *bpf, GArray *files);

/*
 * A tracepoint that every process on the machine hits often, and that is therefore attached only while an
 * amount is rising. Zero it before its first use, and destroy its link after its last.
 */
struct occasional_tracepoint {
    struct bpf_link *link; /* NULL while it is detached */
    double until_seconds;
};

/*
 * Attaches or detaches the program. After a rise at `seconds` since the attach it stays in for as long again
 * and a minute more, so that it sees the next step of even a slow leak.
 */
void occasional_tracepoint_update(struct occasional_tracepoint *tracepoint, struct bpf_program *program,
                                  bool has_risen, double seconds);
