/* What the gate reports from inside a target. It has done the sampling; the rest is as for any block. */
#pragma once

#include "blocks.h"
#include "shim_layout.h"

static __always_inline void on_gate_reallocation(__u64 cookie, enum gate_news news, __u64 address)
{
    struct thread *thread = current_thread();
    if (!thread)
        return;
    struct call *call = &thread->call;
    struct place place = {address, cookie_image(cookie), 0};
    if (news == GATE_REALLOCATING) {
        call->old_address = take_block(cookie, &place, &call->old_block) ? address : 0;
    } else if (call->old_address == address) {
        finish_realloc(call, place.image, news == GATE_REALLOCATED);
        call->old_address = 0;
    }
}

static __always_inline void on_gate_allocation(__u64 cookie, union gate_report what, __u64 address,
                                               __u64 bytes)
{
    struct watched_process *process = bytes ? process_before_shutdown(cookie) : NULL;
    struct thread *thread = process ? current_thread() : NULL;
    if (!thread)
        return;
    if (what.is_mapped)
        on_block_mapped(process->image, address, bytes);
    if (what.news == GATE_NOT_SAMPLED)
        return;
    __u32 halvings = what.halvings < THINNING_MAX ? what.halvings : THINNING_MAX;
    pay(process, TOLL_PASSES, (sample_interval / bytes + 1) << halvings);
    if (what.news == GATE_OVERFLOWED)
        count_loss(KERNEL_LOST_BLOCK);
    else
        record_block(process, thread, address, bytes, halvings, what.news == GATE_OBJECT_ALLOCATED);
}

static __always_inline void on_gate_report(__u64 cookie, union gate_report what, __u64 address, __u64 bytes)
{
    count_in_class(what.size_class, what.chunks_gained);
    if (what.news < GATE_FREED)
        on_gate_allocation(cookie, what, address, bytes);
    else if (what.news == GATE_FREED)
        release_block(cookie, address);
    else
        on_gate_reallocation(cookie, what.news, address);
}
