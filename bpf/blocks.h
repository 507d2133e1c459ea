/* The malloc family. The map of sampled live blocks is the truth; events only save the daemon reading it. */
#pragma once

#include "lifecycle.h"

/* The daemon sets the size. */
struct {
    __uint(type, BPF_MAP_TYPE_HASH);
    __type(key, struct place);
    __type(value, struct block_record);
} blocks SEC(".maps");

/* More stack than an allocator uses before it calls itself, and less than a signal handler's frame. */
#define NESTED_CALL_STACK_BYTES 512

static __always_inline void send_block(enum event_type type, const struct place *place,
                                       const struct block_record *block)
{
    struct block_event event = {{type, place->image, place->address}, *block};
    send(&event, sizeof(event), false);
}

static __always_inline bool enter_block(const struct place *place, const struct block_record *block)
{
    if (bpf_map_update_elem(&blocks, place, block, BPF_ANY) == 0)
        return true;
    count_loss(KERNEL_LOST_BLOCK);
    return false;
}

/* Moves a block's record out of the map. Nearly all blocks have none. */
static __always_inline bool take_block(__u64 cookie, const struct place *place, struct block_record *block)
{
    const struct block_record *found = bpf_map_lookup_elem(&blocks, place);
    if (!found)
        return false;
    *block = *found;
    if (!process_before_shutdown(cookie))
        return false;
    if (bpf_map_delete_elem(&blocks, place) != 0)
        count_loss(KERNEL_LOST_CALL);
    return true;
}

static __always_inline void on_free(__u64 cookie, __u64 address)
{
    struct place place = {address, cookie_image(cookie), 0};
    struct block_record block;
    if (take_block(cookie, &place, &block))
        send_block(EVENT_BLOCK_FREED, &place, &block);
}

/* An overflowing calloc fails, so the wrapped product is never recorded. */
static __always_inline __u64 requested_bytes(enum probe_role role, const struct arguments *arguments)
{
    switch (role) {
    case PROBE_CALLOC:
        return arguments->first * arguments->second;
    case PROBE_REALLOC:
    case PROBE_MEMALIGN:
        return arguments->second;
    case PROBE_POSIX_MEMALIGN:
        return arguments->third;
    default:
        return arguments->first;
    }
}

VERIFIED_ONCE int sample(struct sampler *sampler, __u64 size)
{
    if (!sampler)
        return false;
    if (!sampler->draws) {
        sampler_start(sampler, (__u64)bpf_get_prandom_u32() << 32 | bpf_get_prandom_u32(), sample_interval);
        saw_allocation = true;
    }
    return sampler_takes(sampler, size, sample_interval);
}

/* Returns whether the call's return must be seen. */
static __always_inline bool on_allocation_called(__u64 cookie, const struct arguments *arguments)
{
    struct thread *thread = running_process(cookie) ? current_thread() : NULL;
    if (!thread)
        return false;
    struct call *call = &thread->call;
    if (call->stack_pointer) {
        /* realloc and memalign call malloc, or jump to it. The outer call stands for both. */
        if (call->stack_pointer - arguments->stack_pointer < NESTED_CALL_STACK_BYTES)
            return false;
        count_loss(KERNEL_LOST_CALL);
    }

    enum probe_role role = cookie_role(cookie);
    __u64 size = requested_bytes(role, arguments);
    call->size = sample(&thread->sampler, size) ? size : 0;
    call->result_address = arguments->first;
    call->old_address = 0;
    call->frees_old = size == 0;
    if (role == PROBE_REALLOC) {
        /* Taken out now: by the time realloc returns, another thread may have been given the address. */
        struct place place = {arguments->first, cookie_image(cookie), 0};
        if (take_block(cookie, &place, &call->old_block))
            call->old_address = place.address;
    }
    bool wants_return = call->size || (role != PROBE_MALLOC && role != PROBE_CALLOC);
    call->stack_pointer = wants_return ? arguments->stack_pointer : 0;
    return wants_return;
}

static __always_inline void finish_realloc(const struct call *call, __u32 image, __u64 result)
{
    struct place place = {call->old_address, image, 0};
    struct block_record block = call->old_block;
    /* NULL is a failure that leaves the block alone, unless the new size was 0. */
    if (result || call->frees_old || !enter_block(&place, &block))
        send_block(EVENT_BLOCK_FREED, &place, &block);
}

static __noinline void on_allocation_returned(__u64 cookie, __u64 stack_pointer, __u64 result)
{
    struct thread *thread = running_process(cookie) ? current_thread() : NULL;
    if (!thread || thread->call.stack_pointer != stack_pointer)
        return;
    struct call *call = &thread->call;
    call->stack_pointer = 0;
    if (call->old_address)
        finish_realloc(call, cookie_image(cookie), result);
    if (!call->size)
        return;
    if (cookie_role(cookie) == PROBE_POSIX_MEMALIGN)
        result = (int)result == 0 ? read_word(call->result_address) : 0;
    struct watched_process *process = result ? process_before_shutdown(cookie) : NULL;
    if (!process)
        return;

    struct place place = {result, process->image, 0};
    struct block_record block = {current_stack(process, thread), bpf_ktime_get_ns(), call->size};
    if (enter_block(&place, &block))
        send_block(EVENT_BLOCK_ALLOCATED, &place, &block);
}
