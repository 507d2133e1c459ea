/*
 * The shim: the allocator wrappers that --inject places in a target. Each wrapper passes its call on to the
 * real allocator, decides whether to sample the block, and reports sampled blocks and their frees to BPF.
 *
 * This code runs on any thread of the target. It calls nothing but the allocators that it wraps, takes no
 * lock, and leaves errno and the vector registers alone. The target's unwinder does not know the shim's
 * frames, so any function that can throw is reached by a tail call.
 */
#include "live_set.h"
#include "threads.h"

/*
 * Every wrapper has the same type, so that any of them can tail-call another, or the real allocator, with its
 * arguments unchanged. `first` to `third` are the arguments of the wrapped function.
 */
#define PARAMETERS __u64 first, __u64 second, __u64 third, const struct shim_hook *hook
#define ARGUMENTS first, second, third, hook
typedef __u64 function(PARAMETERS);
#define call(address) ((function *)(address))(ARGUMENTS)
#define TAIL __attribute__((musttail))

#define DECLARE(name) __attribute__((visibility("hidden"), aligned(64))) function name;
SHIM_ENTRIES(DECLARE)
#define DISTANCE(name) ".long " #name " - shim_entries\n"
__asm__(".pushsection .text\n.globl shim_entries\nshim_entries:\n" SHIM_ENTRIES(DISTANCE) ".popsection");

/*
 * This bit is set in the live set's key for a Python object. It keeps that key apart from the key of a malloc
 * block at the same address, since the object allocator passes large requests on to malloc.
 */
#define OBJECT_KEY 1

/*
 * Returns the size field of the block's chunk header, if the block is glibc's and is large enough to be
 * counted by size class. Otherwise returns 0.
 */
INLINE __u64 large_chunk_header(__u64 block, const struct shim_hook *hook)
{
    __u64 header = block && hook->family == FAMILY_GLIBC ? ((const __u64 *)block)[-1] : 0;
    return header >> CLASSED_BITS_MIN ? header : 0;
}

static __attribute__((noinline)) void count_chunk(const struct shim_thread *thread, __u64 header, int change)
{
    __u32 class = size_class(header & ~CHUNK_ALIGNMENT_MASK);
    if (class < SIZE_CLASSES)
        __sync_fetch_and_add(&STATE->chunks_gained[(thread - STATE->threads) % CLASS_STRIPES][class], change);
}

/*
 * Reports an event together with the change in the chunk count of the block's size class, so that BPF has
 * both as of the same moment.
 */
COLD void report_chunk(union shim_report what, __u64 block, __u64 bytes, __u64 header)
{
    what.is_mapped = (header & CHUNK_IS_MAPPED) != 0;
    what.size_class = size_class(header & ~CHUNK_ALIGNMENT_MASK);
    for (int stripe = 0; what.size_class < SIZE_CLASSES && stripe < CLASS_STRIPES; stripe++) {
        __s32 *count = &STATE->chunks_gained[stripe][what.size_class];
        what.chunks_gained += load(*count) ? __atomic_exchange_n(count, 0, __ATOMIC_RELAXED) : 0;
    }
    report(what, block, bytes);
}

/* Adds a sampled block to the live set, unless downsampling drops it. Returns what to report about it. */
COLD union shim_report track_sample(struct shim_thread *thread, __u64 key, __u64 bytes, enum shim_event event)
{
    __u32 density = thread->density;
    follow_density(thread);
    __u32 level = downsampling_level();
    __u32 halvings = level ? downsampling_halvings(bytes, STATE->config.sample_interval, level) : 0;
    if (halvings && !survives_downsampling(thread->sampler.seed, ++thread->sampler.draws, 0, halvings))
        return simple_report(SHIM_NOT_SAMPLED);
    union shim_report what = simple_report(live_set_add(key) ? event : SHIM_OVERFLOWED);
    what.halvings = halvings;
    what.density = density;
    return what;
}

INLINE void after_allocation(struct shim_thread *thread, __u64 block, __u64 bytes,
                             const struct shim_hook *hook)
{
    leave_allocator(thread);
    if (!block)
        return;
    __u64 header = large_chunk_header(block, hook);
    if (header)
        count_chunk(thread, header, 1);
    enum shim_event event = hook->family == FAMILY_OBJECTS ? SHIM_OBJECT_ALLOCATED : SHIM_ALLOCATED;
    union shim_report what =
        may_be_sampled(thread, bytes, thread_interval(thread) - 1ULL) && is_sampled(thread, bytes)
            ? track_sample(thread, block, bytes, event)
            : simple_report(SHIM_NOT_SAMPLED);
    if (what.event != SHIM_NOT_SAMPLED || (header & CHUNK_IS_MAPPED && bytes >= MAPPED_BLOCK_BYTES_MIN))
        report_chunk(what, block, bytes, header);
}

/*
 * Calls `allocator`, and counts the block that it returns. Returns false, without calling it, if this call
 * must not be counted.
 */
INLINE bool allocate(__u64 *block, __u64 bytes, __u64 allocator, PARAMETERS)
{
    struct shim_thread *thread = enter_allocator();
    if (!thread)
        return false;
    *block = call(allocator);
    after_allocation(thread, *block, bytes, hook);
    return true;
}

static __attribute__((noinline)) __u64 malloc_slow_path(PARAMETERS)
{
    __u64 block;
    if (allocate(&block, first, hook->original, ARGUMENTS))
        return block;
    TAIL return call(hook->original);
}

/*
 * The malloc and calloc of glibc or of CPython call no other hooked function, so a small block that is not
 * sampled needs no check for nested calls and no work afterwards.
 */
INLINE bool is_quick_block(__u64 bytes, const struct shim_hook *hook)
{
    struct shim_thread *thread = preferred_thread();
    return likely(hook->family != FAMILY_OTHER && !thread->frame && thread->owner == thread_pointer() &&
                  !may_be_sampled(thread, bytes, thread->quick_block_bytes_max));
}

__u64 shim_malloc(PARAMETERS)
{
    if (is_quick_block(first, hook))
        TAIL return call(hook->original);
    TAIL return malloc_slow_path(ARGUMENTS);
}

static __attribute__((noinline)) __u64 calloc_slow_path(PARAMETERS)
{
    __u64 block;
    if (allocate(&block, first * second, hook->original, ARGUMENTS))
        return block;
    TAIL return call(hook->original);
}

__u64 shim_calloc(PARAMETERS)
{
    if (is_quick_block(first * second, hook))
        TAIL return call(hook->original);
    TAIL return calloc_slow_path(ARGUMENTS);
}

__u64 shim_memalign(PARAMETERS)
{
    __u64 block;
    if (allocate(&block, second, hook->original, ARGUMENTS))
        return block;
    TAIL return call(hook->original);
}

__u64 shim_posix_memalign(PARAMETERS)
{
    struct shim_thread *thread = enter_allocator();
    if (!thread)
        TAIL return call(hook->original);
    __u64 failure = call(hook->original);
    after_allocation(thread, (int)failure ? 0 : *(const __u64 *)first, third, hook);
    return failure;
}

/*
 * Tries the non-throwing equivalent first. If that fails, the real operator new runs by a tail call, and may
 * throw.
 */
__u64 shim_new(PARAMETERS)
{
    __u64 block;
    if (allocate(&block, first, hook->attempt, ARGUMENTS) && block)
        return block;
    TAIL return call(hook->original);
}

__u64 shim_realloc(PARAMETERS)
{
    struct shim_thread *thread = enter_allocator();
    if (!thread)
        TAIL return call(hook->original);
    __u64 header = large_chunk_header(first, hook);
    /*
     * Report the old block before the call: by the time realloc returns, another thread may have been given
     * its address.
     */
    bool was_tracked = live_set_remove(first);
    if (was_tracked)
        report(simple_report(SHIM_REALLOCATING), first, 0);
    __u64 block = call(hook->original);
    /* NULL means that realloc failed and left the old block allocated, unless the new size was 0. */
    bool is_released = block || !second;
    if (header && is_released)
        count_chunk(thread, header, -1);
    if (was_tracked)
        report_chunk(
            simple_report(!is_released && live_set_add(first) ? SHIM_NOT_REALLOCATED : SHIM_REALLOCATED),
            first, 0, header);
    after_allocation(thread, block, second, hook);
    return block;
}

static __attribute__((noinline)) __u64 free_slow_path(PARAMETERS)
{
    __u64 header = large_chunk_header(first, hook);
    struct shim_thread *thread = header ? current_thread() : NULL;
    if (thread && !is_nested(thread))
        count_chunk(thread, header, -1);
    if (live_set_remove(first))
        report_chunk(simple_report(SHIM_FREED), first, 0, header);
    TAIL return call(hook->original);
}

__u64 shim_free(PARAMETERS)
{
    if (likely(!live_set_may_have(first) && !large_chunk_header(first, hook)))
        TAIL return call(hook->original);
    TAIL return free_slow_path(ARGUMENTS);
}

/*
 * The wrappers below go into CPython's allocator tables. CPython passes them a context as their first
 * argument, and no hook.
 */

/*
 * A free-threaded build's object allocator is wrapped like any malloc: WITHOUT_CONTEXT drops the context
 * argument, and this function puts one back. That allocator ignores its context, so the value is 0.
 */
__u64 shim_with_context(PARAMETERS)
{
    third = second, second = first, first = 0;
    TAIL return call(hook->attempt);
}

#define WITHOUT_CONTEXT(name, wrapper, table, entry)                                                         \
    __u64 name(PARAMETERS)                                                                                   \
    {                                                                                                        \
        first = second, second = third, hook = &LINKS->tables[table][entry];                                 \
        TAIL return wrapper(ARGUMENTS);                                                                      \
    }
#define WHOLE_TABLE(name, table)                                                                             \
    WITHOUT_CONTEXT(name##_malloc, shim_malloc, table, OBJECT_MALLOC)                                        \
    WITHOUT_CONTEXT(name##_calloc, shim_calloc, table, OBJECT_CALLOC)                                        \
    WITHOUT_CONTEXT(name##_realloc, shim_realloc, table, OBJECT_REALLOC)                                     \
    WITHOUT_CONTEXT(name##_free, shim_free, table, OBJECT_FREE)
WHOLE_TABLE(shim_first_table, 0)
WHOLE_TABLE(shim_second_table, 1)

/* Builds with the GIL have pymalloc in both tables, so the first table's functions serve both. */
#define PYMALLOC(entry) LINKS->tables[0][entry].attempt

/*
 * Returns the objects' slot if this object is sampled, and otherwise NULL. Objects that are too large
 * for pymalloc are counted when they reach malloc.
 */
INLINE struct shim_thread *thread_if_sampled(__u64 bytes)
{
    struct shim_thread *thread = bytes <= SMALL_OBJECT_BYTES_MAX ? objects_slot() : NULL;
    return thread && may_be_sampled(thread, bytes, thread->quick_object_bytes_max) &&
                   is_sampled(thread, bytes)
               ? thread
               : NULL;
}

INLINE __u64 report_object(struct shim_thread *thread, __u64 object, __u64 bytes)
{
    union shim_report what = object ? track_sample(thread, object | OBJECT_KEY, bytes, SHIM_OBJECT_ALLOCATED)
                                    : simple_report(SHIM_NOT_SAMPLED);
    if (what.event != SHIM_NOT_SAMPLED)
        report(what, object, bytes);
    return object;
}

static __attribute__((noinline)) __u64 object_malloc_slow_path(PARAMETERS)
{
    struct shim_thread *thread = thread_if_sampled(second);
    if (!thread)
        TAIL return call(PYMALLOC(OBJECT_MALLOC));
    return report_object(thread, call(PYMALLOC(OBJECT_MALLOC)), second);
}

__u64 shim_object_malloc(PARAMETERS)
{
    struct shim_thread *objects = &STATE->objects;
    if (likely(!may_be_sampled(objects, second, objects->quick_object_bytes_max)) ||
        second > SMALL_OBJECT_BYTES_MAX)
        TAIL return call(PYMALLOC(OBJECT_MALLOC));
    TAIL return object_malloc_slow_path(ARGUMENTS);
}

static __attribute__((noinline)) __u64 object_calloc_slow_path(PARAMETERS)
{
    struct shim_thread *thread = thread_if_sampled(second * third);
    if (!thread)
        TAIL return call(PYMALLOC(OBJECT_CALLOC));
    return report_object(thread, call(PYMALLOC(OBJECT_CALLOC)), second * third);
}

__u64 shim_object_calloc(PARAMETERS)
{
    if (second * third > SMALL_OBJECT_BYTES_MAX)
        TAIL return call(PYMALLOC(OBJECT_CALLOC));
    TAIL return object_calloc_slow_path(ARGUMENTS);
}

/*
 * The old object can be reported after the call, because the GIL keeps its address from being reused before
 * this returns.
 */
__u64 shim_object_realloc(PARAMETERS)
{
    struct shim_thread *thread = thread_if_sampled(third);
    if (!thread && !live_set_may_have(second))
        TAIL return call(PYMALLOC(OBJECT_REALLOC));
    const struct shim_thread *caller = thread ? current_thread() : NULL;
    __u64 calls_before = caller ? caller->calls : 0;
    __u64 object = call(PYMALLOC(OBJECT_REALLOC));
    if (object && live_set_remove(second | OBJECT_KEY))
        report(simple_report(SHIM_FREED), second, 0);
    /*
     * pymalloc leaves a block that came from malloc with malloc, however small it becomes. In that case
     * `calls` has changed, and shim_realloc() has already counted the block.
     */
    if (caller && caller->calls == calls_before)
        report_object(thread, object, third);
    return object;
}

static __attribute__((noinline)) __u64 object_free_slow_path(PARAMETERS)
{
    if (live_set_remove(second | OBJECT_KEY))
        report(simple_report(SHIM_FREED), second, 0);
    TAIL return call(PYMALLOC(OBJECT_FREE));
}

__u64 shim_object_free(PARAMETERS)
{
    if (likely(!live_set_may_have(second)))
        TAIL return call(PYMALLOC(OBJECT_FREE));
    TAIL return object_free_slow_path(ARGUMENTS);
}
