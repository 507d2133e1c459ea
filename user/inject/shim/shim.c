/*
 * The code that runs inside a target. It calls nothing but the allocators that it stands in front of, takes
 * no lock, and leaves errno and the vector registers alone. No unwinder in there knows its frames, so
 * whatever can throw is reached by a jump.
 */
#include "live_set.h"
#include "threads.h"

/* One type for all, so that any can jump to any other with its arguments as they are. */
#define PARAMETERS __u64 first, __u64 second, __u64 third, const struct shim_hook *hook
#define ARGUMENTS first, second, third, hook
typedef __u64 function(PARAMETERS);
#define call(address) ((function *)(address))(ARGUMENTS)
#define TAIL __attribute__((musttail))

#define DECLARE(name) __attribute__((visibility("hidden"), aligned(64))) function name;
SHIM_ENTRIES(DECLARE)
#define DISTANCE(name) ".long " #name " - shim_entries\n"
__asm__(".pushsection .text\n.globl shim_entries\nshim_entries:\n" SHIM_ENTRIES(DISTANCE) ".popsection");

/* Tells an object from a block of malloc's, since the object allocator hands large ones on to that. */
#define OBJECT_KEY 1

/* 0 unless it is glibc's, and large enough to be counted. */
INLINE __u64 large_chunk(__u64 block, const struct shim_hook *hook)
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

/* The count of the block's class goes with it, so BPF has both as of the same moment. */
RARE void report_chunk(union shim_report what, __u64 block, __u64 bytes, __u64 header)
{
    what.is_mapped = (header & CHUNK_IS_MAPPED) != 0;
    what.size_class = size_class(header & ~CHUNK_ALIGNMENT_MASK);
    for (int stripe = 0; what.size_class < SIZE_CLASSES && stripe < CLASS_STRIPES; stripe++) {
        __s32 *count = &STATE->chunks_gained[stripe][what.size_class];
        what.chunks_gained += load(*count) ? __atomic_exchange_n(count, 0, __ATOMIC_RELAXED) : 0;
    }
    report(what, block, bytes);
}

/* Marks a sampled block, unless it is thinned out. Returns what to report about it. */
RARE union shim_report admit(struct shim_thread *thread, __u64 key, __u64 bytes, enum shim_event event)
{
    __u32 level = downsampling_level();
    __u32 halvings = level ? downsampling_halvings(bytes, STATE->config.sample_interval, level) : 0;
    if (halvings && !survives_downsampling(thread->sampler.seed, ++thread->sampler.draws, 0, halvings))
        return plain(SHIM_NOT_SAMPLED);
    union shim_report what = plain(live_set_add(key) ? event : SHIM_OVERFLOWED);
    what.halvings = halvings;
    return what;
}

INLINE void after_allocation(struct shim_thread *thread, __u64 block, __u64 bytes,
                             const struct shim_hook *hook)
{
    leave(thread);
    if (!block)
        return;
    __u64 header = large_chunk(block, hook);
    if (header)
        count_chunk(thread, header, 1);
    enum shim_event event = hook->family == FAMILY_OBJECTS ? SHIM_OBJECT_ALLOCATED : SHIM_ALLOCATED;
    union shim_report what =
        may_be_sampled(thread, bytes, STATE->config.sample_interval - 1ULL) && is_sampled(thread, bytes)
            ? admit(thread, block, bytes, event)
            : plain(SHIM_NOT_SAMPLED);
    if (what.event != SHIM_NOT_SAMPLED || (header & CHUNK_IS_MAPPED && bytes >= MAPPED_BLOCK_BYTES_MIN))
        report_chunk(what, block, bytes, header);
}

/* Returns false, and has done nothing, if the call is not to be counted. */
INLINE bool allocate(__u64 *block, __u64 bytes, __u64 allocator, PARAMETERS)
{
    struct shim_thread *thread = enter();
    if (!thread)
        return false;
    *block = call(allocator);
    after_allocation(thread, *block, bytes, hook);
    return true;
}

static __attribute__((noinline)) __u64 malloc_with_care(PARAMETERS)
{
    __u64 block;
    if (allocate(&block, first, hook->original, ARGUMENTS))
        return block;
    TAIL return call(hook->original);
}

/* A known malloc calls no other of these, so a small block that is not sampled needs nothing afterwards. */
__u64 shim_malloc(PARAMETERS)
{
    if (hook->family != FAMILY_OTHER && !preferred_thread()->frame && is_counted_quickly(first))
        TAIL return call(hook->original);
    TAIL return malloc_with_care(ARGUMENTS);
}

__u64 shim_calloc(PARAMETERS)
{
    __u64 block;
    if (allocate(&block, first * second, hook->original, ARGUMENTS))
        return block;
    TAIL return call(hook->original);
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
    struct shim_thread *thread = enter();
    if (!thread)
        TAIL return call(hook->original);
    __u64 failure = call(hook->original);
    after_allocation(thread, (int)failure ? 0 : *(const __u64 *)first, third, hook);
    return failure;
}

__u64 shim_new(PARAMETERS)
{
    __u64 block;
    if (allocate(&block, first, hook->attempt, ARGUMENTS) && block)
        return block;
    TAIL return call(hook->original);
}

__u64 shim_realloc(PARAMETERS)
{
    struct shim_thread *thread = enter();
    if (!thread)
        TAIL return call(hook->original);
    __u64 header = large_chunk(first, hook);
    /* Told now: by the time realloc returns, another thread may have been given the address. */
    bool was_marked = live_set_remove(first);
    if (was_marked)
        report(plain(SHIM_REALLOCATING), first, 0);
    __u64 block = call(hook->original);
    /* NULL is a failure that leaves the block alone, unless the new size was 0. */
    bool is_released = block || !second;
    if (header && is_released)
        count_chunk(thread, header, -1);
    if (was_marked)
        report_chunk(plain(!is_released && live_set_add(first) ? SHIM_NOT_REALLOCATED : SHIM_REALLOCATED),
                     first, 0, header);
    after_allocation(thread, block, second, hook);
    return block;
}

static __attribute__((noinline)) __u64 free_with_care(PARAMETERS)
{
    __u64 header = large_chunk(first, hook);
    struct shim_thread *thread = header ? current_thread() : NULL;
    if (thread && !is_nested(thread))
        count_chunk(thread, header, -1);
    if (live_set_remove(first))
        report_chunk(plain(SHIM_FREED), first, 0, header);
    TAIL return call(hook->original);
}

__u64 shim_free(PARAMETERS)
{
    if (live_set_may_have(first) || large_chunk(first, hook))
        TAIL return free_with_care(ARGUMENTS);
    TAIL return call(hook->original);
}

/* The functions in CPython's tables get a context first, and no hook. */

/* A free-threaded build's allocator is led like any malloc. It has no use for its context. */
__u64 shim_with_context(PARAMETERS)
{
    third = second, second = first, first = 0;
    TAIL return call(hook->attempt);
}

#define WITHOUT_CONTEXT(name, stand_in, table, entry)                                                        \
    __u64 name(PARAMETERS)                                                                                   \
    {                                                                                                        \
        first = second, second = third, hook = &LINKS->tables[table][entry];                                 \
        TAIL return stand_in(ARGUMENTS);                                                                     \
    }
#define WHOLE_TABLE(name, table)                                                                             \
    WITHOUT_CONTEXT(name##_malloc, shim_malloc, table, OBJECT_MALLOC)                                        \
    WITHOUT_CONTEXT(name##_calloc, shim_calloc, table, OBJECT_CALLOC)                                        \
    WITHOUT_CONTEXT(name##_realloc, shim_realloc, table, OBJECT_REALLOC)                                     \
    WITHOUT_CONTEXT(name##_free, shim_free, table, OBJECT_FREE)
WHOLE_TABLE(shim_first_table, 0)
WHOLE_TABLE(shim_second_table, 1)

/* The other builds have pymalloc in both tables. */
#define PYMALLOC(entry) LINKS->tables[0][entry].attempt

/* The calling thread, if this object is sampled. Larger ones are counted as they pass through malloc. */
INLINE struct shim_thread *thread_that_samples(__u64 bytes)
{
    struct shim_thread *thread = bytes <= SMALL_OBJECT_BYTES_MAX ? current_thread() : NULL;
    return thread && may_be_sampled(thread, bytes, thread->quick_bytes_max) && is_sampled(thread, bytes)
               ? thread
               : NULL;
}

INLINE __u64 report_object(struct shim_thread *thread, __u64 object, __u64 bytes)
{
    union shim_report what =
        object ? admit(thread, object | OBJECT_KEY, bytes, SHIM_OBJECT_ALLOCATED) : plain(SHIM_NOT_SAMPLED);
    if (what.event != SHIM_NOT_SAMPLED)
        report(what, object, bytes);
    return object;
}

static __attribute__((noinline)) __u64 object_malloc_with_care(PARAMETERS)
{
    struct shim_thread *thread = thread_that_samples(second);
    if (!thread)
        TAIL return call(PYMALLOC(OBJECT_MALLOC));
    return report_object(thread, call(PYMALLOC(OBJECT_MALLOC)), second);
}

__u64 shim_object_malloc(PARAMETERS)
{
    if (is_counted_quickly(second))
        TAIL return call(PYMALLOC(OBJECT_MALLOC));
    TAIL return object_malloc_with_care(ARGUMENTS);
}

__u64 shim_object_calloc(PARAMETERS)
{
    struct shim_thread *thread = thread_that_samples(second * third);
    if (!thread)
        TAIL return call(PYMALLOC(OBJECT_CALLOC));
    return report_object(thread, call(PYMALLOC(OBJECT_CALLOC)), second * third);
}

/* The interpreter's lock keeps the old address from being given out before this returns. */
__u64 shim_object_realloc(PARAMETERS)
{
    struct shim_thread *thread = thread_that_samples(third);
    if (!thread && !live_set_may_have(second))
        TAIL return call(PYMALLOC(OBJECT_REALLOC));
    __u64 calls_before = thread ? thread->calls : 0;
    __u64 object = call(PYMALLOC(OBJECT_REALLOC));
    if (object && live_set_remove(second | OBJECT_KEY))
        report(plain(SHIM_FREED), second, 0);
    /* A block that came from malloc stays there, however small it gets, and has just been counted there. */
    if (thread && thread->calls == calls_before)
        report_object(thread, object, third);
    return object;
}

static __attribute__((noinline)) __u64 free_object_with_care(PARAMETERS)
{
    if (live_set_remove(second | OBJECT_KEY))
        report(plain(SHIM_FREED), second, 0);
    TAIL return call(PYMALLOC(OBJECT_FREE));
}

__u64 shim_object_free(PARAMETERS)
{
    if (live_set_may_have(second))
        TAIL return free_object_with_care(ARGUMENTS);
    TAIL return call(PYMALLOC(OBJECT_FREE));
}
