/* Applies BPF's events about GPU memory to the GPU ledger. The caller holds the collect lock. */
#pragma once

#include "base/message_queue.h"
#include "collect/sample_stacks.h"

/* It owns neither object. */
struct gpu_listener {
    struct sample_stacks *stacks;
    struct message_queue *messages;
    uint64_t failure_noted_ns; /* when the user was last told of a failed allocation, or 0 */
};

/* Applies an EVENT_GPU_ALLOCATED, EVENT_GPU_FREED or EVENT_GPU_FAILED. `native` may be NULL. */
void gpu_events_handle(struct gpu_listener *listener, struct image_accounts *accounts,
                       const struct allocation_event *event, const struct native_trace *native);

/*
 * For a resync: returns the live allocation for a record of the BPF map, and adds it first if its event was
 * lost. Returns NULL if downsampling drops it. The accounts own the result.
 */
struct live_alloc *gpu_events_recover(struct gpu_listener *listener, struct image_accounts *accounts,
                                      uint64_t key, const struct block_record *record);
