/*
 * The code that runs inside a target. It calls nothing but the allocators that it stands in front of, takes
 * no lock, and leaves errno and the vector registers alone. No unwinder in there knows its frames, so
 * whatever can throw is reached by a jump.
 */
#include "live_set.h"
#include "threads.h"

/* One type for all, so that any can jump to any other with its arguments as they are. */
#define PARAMETERS __u64 first, __u64 second, __u64 third, const struct gate_hook *hook
#define ARGUMENTS first, second, third, hook
typedef __u64 function(PARAMETERS);
#define call(address) ((function *)(address))(ARGUMENTS)
#define TAIL __attribute__((musttail))

#define DECLARE(name) __attribute__((visibility("hidden"), aligned(64))) function name;
GATE_ENTRIES(DECLARE)
#define DISTANCE(name) ".long " #name " - gate_entries\n"
__asm__(".pushsection .text\n.globl gate_entries\ngate_entries:\n" GATE_ENTRIES(DISTANCE) ".popsection");

/* Tells an object from a block of malloc's, since the object allocator hands large ones on to that. */
#define OBJECT_KEY 1

/* 0 unless it is glibc's, and large enough to be counted. */
INLINE __u64 large_chunk(__u64 block, const struct gate_hook *hook)
{
    __u64 header = block && hook->family == FAMILY_GLIBC ? ((const __u64 *)block)[-1] : 0;
    return header >> CLASSED_BITS_MIN ? header : 0;
}

static __attribute__((noinline)) void count_chunk(const struct gate_thread *thread, __u64 header, int change)
{
    __u32 class = size_class(header & ~CHUNK_ALIGNMENT_MASK);
    if (class < SIZE_CLASSES)
        __sync_fetch_and_add(&STATE->chunks_gained[(thread - STATE->threads) % CLASS_STRIPES][class], change);
}

/* The count of the block's class goes with it, so BPF has both as of the same moment. */
RARE void report_chunk(union gate_report what, __u64 block, __u64 bytes, __u64 header)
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
RARE union gate_report admit(struct gate_thread *thread, __u64 key, __u64 bytes, enum gate_news news)
{
    __u32 level = thinning_level();
    __u32 halvings = level ? thinning_halvings(bytes, STATE->orders.sample_interval, level) : 0;
    if (halvings && !survives_thinning(thread->sampler.seed, ++thread->sampler.draws, 0, halvings))
        return plain(GATE_NOT_SAMPLED);
    union gate_report what = plain(mark(key) ? news : GATE_OVERFLOWED);
    what.halvings = halvings;
    return what;
}

INLINE void after_allocation(struct gate_thread *thread, __u64 block, __u64 bytes,
                             const struct gate_hook *hook)
{
    leave(thread);
    if (!block)
        return;
    __u64 header = large_chunk(block, hook);
    if (header)
        count_chunk(thread, header, 1);
    enum gate_news news = hook->family == FAMILY_OBJECTS ? GATE_OBJECT_ALLOCATED : GATE_ALLOCATED;
    union gate_report what =
        may_be_sampled(thread, bytes, STATE->orders.sample_interval - 1ULL) && is_sampled(thread, bytes)
            ? admit(thread, block, bytes, news)
            : plain(GATE_NOT_SAMPLED);
    if (what.news != GATE_NOT_SAMPLED || (header & CHUNK_IS_MAPPED && bytes >= MAPPED_BLOCK_BYTES_MIN))
        report_chunk(what, block, bytes, header);
}

/* Returns false, and has done nothing, if the call is not to be counted. */
INLINE bool allocate(__u64 *block, __u64 bytes, __u64 allocator, PARAMETERS)
{
    struct gate_thread *thread = enter();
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
__u64 gate_malloc(PARAMETERS)
{
    if (hook->family != FAMILY_OTHER && !home_thread()->frame && is_counted_quickly(first))
        TAIL return call(hook->original);
    TAIL return malloc_with_care(ARGUMENTS);
}

__u64 gate_calloc(PARAMETERS)
{
    __u64 block;
    if (allocate(&block, first * second, hook->original, ARGUMENTS))
        return block;
    TAIL return call(hook->original);
}

__u64 gate_memalign(PARAMETERS)
{
    __u64 block;
    if (allocate(&block, second, hook->original, ARGUMENTS))
        return block;
    TAIL return call(hook->original);
}

__u64 gate_posix_memalign(PARAMETERS)
{
    struct gate_thread *thread = enter();
    if (!thread)
        TAIL return call(hook->original);
    __u64 failure = call(hook->original);
    after_allocation(thread, (int)failure ? 0 : *(const __u64 *)first, third, hook);
    return failure;
}

__u64 gate_new(PARAMETERS)
{
    __u64 block;
    if (allocate(&block, first, hook->attempt, ARGUMENTS) && block)
        return block;
    TAIL return call(hook->original);
}

__u64 gate_realloc(PARAMETERS)
{
    struct gate_thread *thread = enter();
    if (!thread)
        TAIL return call(hook->original);
    __u64 header = large_chunk(first, hook);
    /* Told now: by the time realloc returns, another thread may have been given the address. */
    bool was_marked = unmark(first);
    if (was_marked)
        report(plain(GATE_REALLOCATING), first, 0);
    __u64 block = call(hook->original);
    /* NULL is a failure that leaves the block alone, unless the new size was 0. */
    bool is_released = block || !second;
    if (header && is_released)
        count_chunk(thread, header, -1);
    if (was_marked)
        report_chunk(plain(!is_released && mark(first) ? GATE_NOT_REALLOCATED : GATE_REALLOCATED), first, 0,
                     header);
    after_allocation(thread, block, second, hook);
    return block;
}

static __attribute__((noinline)) __u64 free_with_care(PARAMETERS)
{
    __u64 header = large_chunk(first, hook);
    struct gate_thread *thread = header ? current_thread() : NULL;
    if (thread && !is_nested(thread))
        count_chunk(thread, header, -1);
    if (unmark(first))
        report_chunk(plain(GATE_FREED), first, 0, header);
    TAIL return call(hook->original);
}

__u64 gate_free(PARAMETERS)
{
    if (may_be_marked(first) || large_chunk(first, hook))
        TAIL return free_with_care(ARGUMENTS);
    TAIL return call(hook->original);
}

/* The functions in CPython's tables get a context first, and no hook. */

/* A free-threaded build's allocator is led like any malloc. It has no use for its context. */
__u64 gate_with_context(PARAMETERS)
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
    WITHOUT_CONTEXT(name##_malloc, gate_malloc, table, OBJECT_MALLOC)                                        \
    WITHOUT_CONTEXT(name##_calloc, gate_calloc, table, OBJECT_CALLOC)                                        \
    WITHOUT_CONTEXT(name##_realloc, gate_realloc, table, OBJECT_REALLOC)                                     \
    WITHOUT_CONTEXT(name##_free, gate_free, table, OBJECT_FREE)
WHOLE_TABLE(gate_first_table, 0)
WHOLE_TABLE(gate_second_table, 1)

/* The other builds have pymalloc in both tables. */
#define PYMALLOC(entry) LINKS->tables[0][entry].attempt

/* The calling thread, if this object is sampled. Larger ones are counted as they pass through malloc. */
INLINE struct gate_thread *thread_that_samples(__u64 bytes)
{
    struct gate_thread *thread = bytes <= SMALL_OBJECT_BYTES_MAX ? current_thread() : NULL;
    return thread && may_be_sampled(thread, bytes, thread->quick_bytes_max) && is_sampled(thread, bytes)
               ? thread
               : NULL;
}

INLINE __u64 report_object(struct gate_thread *thread, __u64 object, __u64 bytes)
{
    union gate_report what =
        object ? admit(thread, object | OBJECT_KEY, bytes, GATE_OBJECT_ALLOCATED) : plain(GATE_NOT_SAMPLED);
    if (what.news != GATE_NOT_SAMPLED)
        report(what, object, bytes);
    return object;
}

static __attribute__((noinline)) __u64 object_malloc_with_care(PARAMETERS)
{
    struct gate_thread *thread = thread_that_samples(second);
    if (!thread)
        TAIL return call(PYMALLOC(OBJECT_MALLOC));
    return report_object(thread, call(PYMALLOC(OBJECT_MALLOC)), second);
}

__u64 gate_object_malloc(PARAMETERS)
{
    if (is_counted_quickly(second))
        TAIL return call(PYMALLOC(OBJECT_MALLOC));
    TAIL return object_malloc_with_care(ARGUMENTS);
}

__u64 gate_object_calloc(PARAMETERS)
{
    struct gate_thread *thread = thread_that_samples(second * third);
    if (!thread)
        TAIL return call(PYMALLOC(OBJECT_CALLOC));
    return report_object(thread, call(PYMALLOC(OBJECT_CALLOC)), second * third);
}

/* The interpreter's lock keeps the old address from being given out before this returns. */
__u64 gate_object_realloc(PARAMETERS)
{
    struct gate_thread *thread = thread_that_samples(third);
    if (!thread && !may_be_marked(second))
        TAIL return call(PYMALLOC(OBJECT_REALLOC));
    __u64 calls_before = thread ? thread->calls : 0;
    __u64 object = call(PYMALLOC(OBJECT_REALLOC));
    if (object && unmark(second | OBJECT_KEY))
        report(plain(GATE_FREED), second, 0);
    /* A block that came from malloc stays there, however small it gets, and has just been counted there. */
    if (thread && thread->calls == calls_before)
        report_object(thread, object, third);
    return object;
}

static __attribute__((noinline)) __u64 free_object_with_care(PARAMETERS)
{
    if (unmark(second | OBJECT_KEY))
        report(plain(GATE_FREED), second, 0);
    TAIL return call(PYMALLOC(OBJECT_FREE));
}

__u64 gate_object_free(PARAMETERS)
{
    if (may_be_marked(second))
        TAIL return free_object_with_care(ARGUMENTS);
    TAIL return call(PYMALLOC(OBJECT_FREE));
}
