/*
 * Handles the reports that the shim makes from inside a target under --inject. The shim has already done the
 * sampling, and its blocks are then recorded in the same way as those in blocks.h.
 */
#pragma once

#include "blocks.h"
#include "shim_layout.h"

/* Handles the report before a realloc of a sampled block, and the report of its outcome. */
static __always_inline void on_shim_reallocation(__u64 cookie, enum shim_event event, __u64 address)
{
    struct thread_data *thread = current_thread();
    if (!thread)
        return;
    struct allocator_call *call = &thread->call;
    struct map_key key = {address, cookie_image(cookie), 0};
    if (event == SHIM_REALLOCATING) {
        call->old_address = remove_block(cookie, &key, &call->old_block) ? address : 0;
    } else if (call->old_address == address) {
        finish_realloc(call, key.image, event == SHIM_REALLOCATED);
        call->old_address = 0;
    }
}

/* Handles a report of a new block, which may or may not be sampled. */
static __always_inline void on_shim_allocation(__u64 cookie, union shim_report report, __u64 address,
                                               __u64 bytes)
{
    struct process_slot *process = bytes ? process_before_shutdown(cookie) : NULL;
    struct thread_data *thread = process ? current_thread() : NULL;
    if (!thread)
        return;
    if (report.is_mapped)
        on_block_mapped(process->image, address, bytes);
    if (report.event == SHIM_NOT_SAMPLED)
        return;
    __u32 halvings = report.halvings < DOWNSAMPLING_MAX ? report.halvings : DOWNSAMPLING_MAX;
    thread->density = report.density;
    add_to_counter(process, COUNTER_SHIM_CALLS,
                   ((sample_interval >> report.density) / bytes + 1) << halvings);
    if (report.event == SHIM_OVERFLOWED)
        count_loss(KERNEL_LOST_BLOCK);
    else
        record_block(process, thread, address, bytes, halvings, report.event == SHIM_OBJECT_ALLOCATED);
}

/* Handles one report. The arguments are described at union shim_report. */
static __always_inline void on_shim_report(__u64 cookie, union shim_report report, __u64 address, __u64 bytes)
{
    count_in_class(report.size_class, report.chunks_gained);
    if (report.event < SHIM_FREED)
        on_shim_allocation(cookie, report, address, bytes);
    else if (report.event == SHIM_FREED)
        release_block(cookie, address);
    else
        on_shim_reallocation(cookie, report.event, address);
}
