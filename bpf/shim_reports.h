/* What the gate reports from inside a target. It has done the sampling; the rest is as for any block. */
#pragma once

#include "blocks.h"
#include "shim_layout.h"

static __always_inline void on_shim_reallocation(__u64 cookie, enum shim_event event, __u64 address)
{
    struct thread *thread = current_thread();
    if (!thread)
        return;
    struct call *call = &thread->call;
    struct map_key key = {address, cookie_image(cookie), 0};
    if (event == SHIM_REALLOCATING) {
        call->old_address = take_block(cookie, &key, &call->old_block) ? address : 0;
    } else if (call->old_address == address) {
        finish_realloc(call, key.image, event == SHIM_REALLOCATED);
        call->old_address = 0;
    }
}

static __always_inline void on_shim_allocation(__u64 cookie, union shim_report what, __u64 address,
                                               __u64 bytes)
{
    struct watched_process *process = bytes ? process_before_shutdown(cookie) : NULL;
    struct thread *thread = process ? current_thread() : NULL;
    if (!thread)
        return;
    if (what.is_mapped)
        on_block_mapped(process->image, address, bytes);
    if (what.event == SHIM_NOT_SAMPLED)
        return;
    __u32 halvings = what.halvings < DOWNSAMPLING_MAX ? what.halvings : DOWNSAMPLING_MAX;
    pay(process, COUNTER_PASSES, (sample_interval / bytes + 1) << halvings);
    if (what.event == SHIM_OVERFLOWED)
        count_loss(KERNEL_LOST_BLOCK);
    else
        record_block(process, thread, address, bytes, halvings, what.event == SHIM_OBJECT_ALLOCATED);
}

static __always_inline void on_shim_report(__u64 cookie, union shim_report what, __u64 address, __u64 bytes)
{
    count_in_class(what.size_class, what.chunks_gained);
    if (what.event < SHIM_FREED)
        on_shim_allocation(cookie, what, address, bytes);
    else if (what.event == SHIM_FREED)
        release_block(cookie, address);
    else
        on_shim_reallocation(cookie, what.event, address);
}
