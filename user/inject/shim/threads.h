/* What the gate keeps for each thread. It has no thread-local storage, and hears of no thread's end. */
#pragma once

#include "arch/x86/thread_pointer.h"
#include "state.h"

#define THREAD_SLOTS (1U << SHIM_THREAD_BITS)
#define SLOTS_TRIED 8
#define SMALL_OBJECT_BYTES_MAX 512
/* More stack than an allocator uses before it calls itself. */
#define NESTED_CALL_STACK_BYTES 4096

INLINE __u32 preferred_slot(__u64 owner)
{
    return owner * 0x9e3779b97f4a7c15ULL >> (64 - SHIM_THREAD_BITS);
}

/* The calling thread's, if its `owner` says so. */
INLINE struct shim_thread *preferred_thread(void)
{
    return &STATE->threads[preferred_slot(thread_pointer())];
}

RARE struct shim_thread *claim_slot(struct shim_thread *thread, __u64 owner, __u64 seed)
{
    __u32 interval = STATE->config.sample_interval;
    thread->frame = 0;
    thread->quick_bytes_max = interval > SMALL_OBJECT_BYTES_MAX ? SMALL_OBJECT_BYTES_MAX : interval - 1;
    sampler_start(&thread->sampler, seed + __atomic_add_fetch(&STATE->threads_met, 1, __ATOMIC_RELAXED),
                  interval);
    thread->owner = owner;
    report(plain(SHIM_NOT_SAMPLED), 0, 0);
    return thread;
}

/*
 * When all slots within reach are taken, one is taken over. Its owner has most likely ended. If not, it only
 * starts a new sampler, which changes no block's chance.
 */
static __attribute__((noinline)) struct shim_thread *find_thread(__u64 seed)
{
    __u64 owner = thread_pointer();
    struct shim_thread *vacant = NULL;
    for (__u32 step = 0; step < SLOTS_TRIED; step++) {
        struct shim_thread *thread = &STATE->threads[(preferred_slot(owner) + step) % THREAD_SLOTS];
        if (thread->owner == owner)
            return thread;
        vacant = vacant || thread->owner ? vacant : thread;
    }
    __u32 victim = (preferred_slot(owner) + load(STATE->threads_met) % SLOTS_TRIED) % THREAD_SLOTS;
    return claim_slot(vacant ? vacant : &STATE->threads[victim], owner, seed);
}

/* NULL while the gate is asleep. */
INLINE struct shim_thread *current_thread(void)
{
    struct shim_thread *thread = preferred_thread();
    if (likely(thread->owner == thread_pointer()))
        return thread;
    __u64 seed = load(STATE->config.seed);
    return seed ? find_thread(seed) : NULL;
}

/* By the stack, so that a call which was left by longjmp does not hide the later ones. */
INLINE bool is_nested(const struct shim_thread *thread)
{
    return thread->frame - (__u64)__builtin_frame_address(0) - 1 < NESTED_CALL_STACK_BYTES;
}

/* NULL if this call is not to be counted: realloc and memalign call malloc, and the outer stands for both. */
INLINE struct shim_thread *enter(void)
{
    struct shim_thread *thread = current_thread();
    if (!thread || is_nested(thread))
        return NULL;
    thread->frame = (__u64)__builtin_frame_address(0);
    thread->calls++;
    return thread;
}

INLINE void leave(struct shim_thread *thread)
{
    thread->frame = 0;
}

/* A probe shows as a breakpoint. Once it has gone, each thread that comes here finds the gate asleep. */
INLINE bool is_probed(struct shim_thread *thread)
{
    __u64 seed = load(STATE->config.seed);
    if (seed && *(const volatile __u8 *)own_site() != EMPTY_FUNCTION_START)
        return true;
    __atomic_compare_exchange_n(&STATE->config.seed, &seed, 0, false, __ATOMIC_RELAXED, __ATOMIC_RELAXED);
    thread->owner = 0;
    return false;
}

/* False only for a block that is surely not sampled, and has then been counted. */
INLINE bool may_be_sampled(struct shim_thread *thread, __u64 bytes, __u64 quick_bytes_max)
{
    if (!likely(bytes <= quick_bytes_max && bytes <= thread->sampler.bytes_left))
        return true;
    thread->sampler.bytes_left -= bytes;
    return false;
}

/* True for most small blocks: those that are not sampled, in a thread that has its home slot. */
INLINE bool is_counted_quickly(__u64 bytes)
{
    struct shim_thread *thread = preferred_thread();
    return likely(thread->owner == thread_pointer()) &&
           !may_be_sampled(thread, bytes, thread->quick_bytes_max);
}

RARE bool is_sampled(struct shim_thread *thread, __u64 bytes)
{
    return sampler_takes(&thread->sampler, bytes, STATE->config.sample_interval) && bytes &&
           is_probed(thread);
}
