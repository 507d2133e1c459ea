/* Turns BPF's events about GPUs into their ledger. */
#pragma once

#include "base/message_queue.h"
#include "collect/sample_stacks.h"

/* It borrows all. */
struct gpu_listener {
    struct sample_stacks *stacks;
    struct message_queue *messages;
    uint64_t told_of_failure_ns;
};

/* For EVENT_GPU_ALLOCATED, _FREED and _FAILED. `native` may be NULL. */
void gpu_events_handle(struct gpu_listener *listener, struct image_accounts *accounts,
                       const struct allocation_event *event, const struct native_event *native);

/* For an audit: the block that the kernel's map has, which is added if its event was lost. NULL if it has
 * been thinned out. */
struct live_alloc *gpu_events_recover(struct gpu_listener *listener, struct image_accounts *accounts,
                                      uint64_t key, const struct block_record *record);
