/*
 * The shim's state for each thread of the target, and the decision to sample a block. The shim has no
 * thread-local storage and is not told when a thread exits, so it keeps a fixed hash table of slots, keyed by
 * the thread pointer.
 */
#pragma once

#include "state.h"
#include "thread_pointer.h"

#define THREAD_SLOTS (1U << SHIM_THREAD_BITS)
#define SLOTS_TRIED 8
#define SMALL_OBJECT_BYTES_MAX 512
/* The chunk of such a block is in no size class, even if it gets a remainder that is too small to split off.
 */
#define UNCOUNTED_BYTES_MAX ((1U << CLASSED_BITS_MIN) - 4 * CHUNK_ALIGNMENT)
/* This is more stack than an allocator function uses before it calls another allocator function. */
#define NESTED_CALL_STACK_BYTES 4096

INLINE __u32 preferred_slot(__u64 owner)
{
    return owner * 0x9e3779b97f4a7c15ULL >> (64 - SHIM_THREAD_BITS);
}

/*
 * Returns the slot that the calling thread hashes to. It belongs to this thread only if its `owner` matches.
 */
INLINE struct shim_thread *preferred_thread(void)
{
    return &STATE->threads[preferred_slot(thread_pointer())];
}

/* Returns the interval with which the thread samples now. */
INLINE __u32 thread_interval(const struct shim_thread *thread)
{
    return STATE->config.sample_interval >> thread->density;
}

/*
 * Moves the thread to the density that the profiler has set. Call it only between two sampling decisions. The
 * fast path never looks at the density, so a thread changes over after its next sample.
 */
INLINE void follow_density(struct shim_thread *thread)
{
    __u32 density = load(STATE->config.density) & DENSITY_MASK;
    if (thread->density == density)
        return;
    thread->density = density;
    sampler_draw_gap(&thread->sampler, thread_interval(thread));
}

/* Gives the slot to the calling thread, with a new sampler, and reports the thread's first block to BPF. */
COLD struct shim_thread *claim_slot(struct shim_thread *thread, __u64 owner, __u64 seed)
{
    thread->density = load(STATE->config.density) & DENSITY_MASK;
    __u32 interval = thread_interval(thread);
    thread->frame = 0;
    thread->quick_object_bytes_max =
        interval > SMALL_OBJECT_BYTES_MAX ? SMALL_OBJECT_BYTES_MAX : interval - 1;
    thread->quick_block_bytes_max = interval > UNCOUNTED_BYTES_MAX ? UNCOUNTED_BYTES_MAX : interval - 1;
    sampler_start(&thread->sampler, seed + __atomic_add_fetch(&STATE->threads_seen, 1, __ATOMIC_RELAXED),
                  interval);
    thread->owner = owner;
    report(simple_report(SHIM_NOT_SAMPLED), 0, 0);
    return thread;
}

/*
 * Returns the calling thread's slot, and claims one if it has none. If all the slots that it tries are taken,
 * it takes one over. The previous owner has most likely exited. If it has not, it only has to start a new
 * sampler, which does not change any block's probability of being sampled.
 */
static __attribute__((noinline)) struct shim_thread *find_thread(__u64 seed)
{
    __u64 owner = thread_pointer();
    struct shim_thread *free_slot = NULL;
    for (__u32 step = 0; step < SLOTS_TRIED; step++) {
        struct shim_thread *thread = &STATE->threads[(preferred_slot(owner) + step) % THREAD_SLOTS];
        if (thread->owner == owner)
            return thread;
        free_slot = free_slot || thread->owner ? free_slot : thread;
    }
    __u32 victim = (preferred_slot(owner) + load(STATE->threads_seen) % SLOTS_TRIED) % THREAD_SLOTS;
    return claim_slot(free_slot ? free_slot : &STATE->threads[victim], owner, seed);
}

/* Returns the calling thread's slot, or NULL if it has none and the shim is disabled. */
INLINE struct shim_thread *current_thread(void)
{
    struct shim_thread *thread = preferred_thread();
    if (likely(thread->owner == thread_pointer()))
        return thread;
    __u64 seed = load(STATE->config.seed);
    return seed ? find_thread(seed) : NULL;
}

/*
 * Returns the slot that samples pymalloc's objects, or NULL if the shim is disabled. Interpreters that have a
 * GIL each can race for its sampler, which changes no object's probability of being sampled by much.
 */
INLINE struct shim_thread *objects_slot(void)
{
    __u64 seed = load(STATE->config.seed);
    return !seed                  ? NULL
           : STATE->objects.owner ? &STATE->objects
                                  : claim_slot(&STATE->objects, thread_pointer(), seed);
}

/*
 * Returns whether this call comes from inside another allocator call. It compares stack addresses instead of
 * keeping a flag, so that a call which was left by longjmp does not hide all later calls.
 */
INLINE bool is_nested(const struct shim_thread *thread)
{
    return thread->frame - (__u64)__builtin_frame_address(0) - 1 < NESTED_CALL_STACK_BYTES;
}

/*
 * Marks the thread as being inside an allocator call, and returns its slot. Returns NULL if the call must not
 * be counted, because the shim is disabled or the call is nested. For example, realloc and memalign call
 * malloc, and only the outer call is counted.
 */
INLINE struct shim_thread *enter_allocator(void)
{
    struct shim_thread *thread = current_thread();
    if (!thread || is_nested(thread))
        return NULL;
    thread->frame = (__u64)__builtin_frame_address(0);
    thread->calls++;
    return thread;
}

INLINE void leave_allocator(struct shim_thread *thread)
{
    thread->frame = 0;
}

/*
 * Returns whether the profiler's uprobe is still attached, which shows as a breakpoint at the site. If it has
 * gone, this disables the shim and gives up the thread's slot. Every other thread does the same at its next
 * sample.
 */
INLINE bool is_probed(struct shim_thread *thread)
{
    __u64 seed = load(STATE->config.seed);
    if (seed && *(const volatile __u8 *)probe_site() != EMPTY_FUNCTION_START)
        return true;
    __atomic_compare_exchange_n(&STATE->config.seed, &seed, 0, false, __ATOMIC_RELAXED, __ATOMIC_RELAXED);
    thread->owner = 0;
    return false;
}

/*
 * The quick part of the sampling decision. Returns false if the block is certainly not sampled, and has then
 * subtracted its size from the sampler. After true, the caller must ask is_sampled().
 */
INLINE bool may_be_sampled(struct shim_thread *thread, __u64 bytes, __u64 quick_bytes_max)
{
    if (!likely(bytes <= quick_bytes_max && bytes <= thread->sampler.bytes_left))
        return true;
    thread->sampler.bytes_left -= bytes;
    return false;
}

COLD bool is_sampled(struct shim_thread *thread, __u64 bytes)
{
    return sampler_takes(&thread->sampler, bytes, thread_interval(thread)) && bytes && is_probed(thread);
}
