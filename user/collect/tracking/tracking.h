/*
 * The main thread's way to turn allocation tracking off and on. These functions take the collect lock
 * themselves, and leave the slow work to the attach thread.
 */
#pragma once

#include "collect/collector.h"
#include "ledger/heap_estimate.h"
#include "malloc/glibc_heap.h"
#include "proc/pagemap.h"

struct probed_process {
    struct image *image; /* a reference; use only its number and its process */
    pid_t thread;        /* that its links were made for */
    bool has_shim;
    bool is_tracked; /* its allocators are probed at the moment */
    uint64_t counters[PROBE_COUNTERS];
    enum heap_growth growth;
    double growth_bytes, heap_bytes_per_second;
    struct page_poll_request heap_request; /* these two are for reading its heap */
    struct main_arena main_arena;
    double ready_share; /* the caller sets it: the share of the time that it runs or waits for a CPU */
};

/* Returns a new array of struct probed_process, oldest first. Freeing it drops the references. */
GArray *tracking_list_processes(struct collector *collector);

/* Updates the estimates for a process from a reading of its pages that was made with its `heap_request`. */
void tracking_apply_heap(struct collector *collector, const struct probed_process *probed,
                         const struct residency *found);

/* Tracks all processes, and those that start later. */
void tracking_resume(struct collector *collector);

/* Tracks the first `count` of these struct probed_process, and samples them densely. */
void tracking_start_burst(struct collector *collector, const GArray *processes, guint count);

/* Tracks no process. `slowdown` is the ratio by which the probes have been slowing the job. */
void tracking_pause(struct collector *collector, double slowdown);

/* Call it before page faults stop being traced. Pages with no fault then get the stack FAULTS_NOT_TRACED. */
void tracking_note_untraced_faults(struct collector *collector);

/* Returns the bytes of private and shared pages that have that stack. */
uint64_t tracking_untraced_bytes(struct collector *collector);
