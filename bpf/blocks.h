/*
 * Samples calls of the malloc family and tracks the sampled blocks until they are freed.
 *
 * The `blocks` map is the authoritative record of what is live. Events only spare user space from reading it,
 * and after an event is lost, user space rebuilds its totals from the map.
 */
#pragma once

#include "lifecycle.h"
#include "mapped_blocks.h"
#include "native.h"

/* The sampled live blocks. User space sets the map's size before it loads the programs. */
struct {
    __uint(type, BPF_MAP_TYPE_HASH);
    __type(key, struct map_key);
    __type(value, struct block_record);
} blocks SEC(".maps");

/*
 * A call that starts less than this far down the stack from a pending call is nested in it. It is more than
 * an allocator uses before it calls itself, and less than the frame of a signal handler.
 */
#define NESTED_CALL_STACK_BYTES 1024

/* Chunks allocated less chunks freed, for each size class; see size_classes.h. */
__s64 chunks_gained[CLASS_STRIPES][SIZE_CLASSES];

/* Adds `change` to the count of a size class. A class of SIZE_CLASSES or more is ignored. */
static __always_inline void count_in_class(__u64 class, int change)
{
    /* Without this barrier the compiler proves the bound in a way that the verifier cannot follow. */
    asm volatile("" : "+r"(class));
    if (class < SIZE_CLASSES)
        __sync_fetch_and_add(&chunks_gained[bpf_get_smp_processor_id() % CLASS_STRIPES][class], change);
}

/* Adds `change` to the count for a chunk's size. `chunk_bytes` may include glibc's flag bits. */
VERIFIED_ONCE int count_chunk(__u64 chunk_bytes, int change)
{
    count_in_class(size_class(chunk_bytes & ~CHUNK_ALIGNMENT_MASK), change);
    return 0;
}

/* Returns the size field of a block's glibc chunk, with its flags, or 0 for NULL or an unreadable block. */
static __always_inline __u64 chunk_header(__u64 block)
{
    return block ? read_word(block - sizeof(__u64)) : 0;
}

static __always_inline void send_block(enum event_type type, const struct map_key *key,
                                       const struct block_record *block)
{
    struct block_event event = {
        {type, key->image, key->address}, *block, type == EVENT_BLOCK_FREED ? bpf_ktime_get_ns() : 0};
    send(&event, sizeof(event), false);
}

/* Adds a block's record to the map. If that fails, it counts a loss and returns false. */
static __always_inline bool insert_block(const struct map_key *key, const struct block_record *block)
{
    if (bpf_map_update_elem(&blocks, key, block, BPF_ANY) == 0)
        return true;
    count_loss(KERNEL_LOST_BLOCK);
    return false;
}

/*
 * Moves a block's record from the map into `block`. Returns false if the block was not sampled, as is true of
 * nearly all. It also returns false if the image has ended, and then leaves the record in the map.
 */
static __always_inline bool remove_block(__u64 cookie, const struct map_key *key, struct block_record *block)
{
    const struct block_record *found = bpf_map_lookup_elem(&blocks, key);
    if (!found)
        return false;
    *block = *found;
    if (!process_before_shutdown(cookie))
        return false;
    if (bpf_map_delete_elem(&blocks, key) != 0)
        count_loss(KERNEL_LOST_CALL);
    return true;
}

/*
 * Applies the current downsampling level to a sampled block that has already survived `earlier_halvings` in
 * the shim. Returns the block's total halvings, or -1 if it is dropped.
 */
VERIFIED_ONCE int halvings_for(__u64 address, __u64 bytes, __u64 allocated_ns, __u32 earlier_halvings)
{
    __u32 level = block_downsampling;
    __u32 halvings = level ? downsampling_halvings(bytes, sample_interval, level) : 0;
    halvings = halvings > earlier_halvings ? halvings : earlier_halvings;
    return survives_downsampling(address, allocated_ns, earlier_halvings, halvings) ? (int)halvings : -1;
}

/* Adds a sampled block and its stack to the map and sends its event, unless downsampling drops it. */
static __always_inline void record_block(struct process_slot *process, struct thread_data *thread,
                                         __u64 address, __u64 bytes, __u32 earlier_halvings, bool is_object)
{
    struct map_key key = {address, process->image, 0};
    __u64 allocated_ns = bpf_ktime_get_ns();
    int halvings = halvings_for(address, bytes, allocated_ns, earlier_halvings);
    if (halvings < 0)
        return;
    struct block_record block = {
        current_stack(process, thread), allocated_ns, bytes, halvings, is_object, thread->density};
    if (!insert_block(&key, &block))
        return;
    struct block_event *event = &thread->allocation.block;
    *event = (struct block_event){{EVENT_BLOCK_ALLOCATED, key.image, address}, block, 0};
    enum native_start how = injects                  ? NATIVE_AT_ENTRY
                            : thread->call.can_throw ? NATIVE_WITHIN
                                                     : NATIVE_AT_RETURN;
    if (!unwinds || !send_with_native_stack(process, thread, how))
        send(event, sizeof(*event), false);
}

/* Removes a freed block from the map and sends its event, if the block was sampled. */
static __always_inline void release_block(__u64 cookie, __u64 address)
{
    struct map_key key = {address, cookie_image(cookie), 0};
    struct block_record block;
    if (remove_block(cookie, &key, &block))
        send_block(EVENT_BLOCK_FREED, &key, &block);
}

/* Handles the entry to free or operator delete. */
static __always_inline void on_free(__u64 cookie, __u64 address)
{
    count_chunk(chunk_header(address), -1);
    release_block(cookie, address);
}

/*
 * Returns the size that a call asks for. A calloc whose product overflows fails, so no block is recorded with
 * the wrapped size.
 */
static __always_inline __u64 requested_bytes(enum probe_role role, const struct call_arguments *arguments)
{
    switch (role) {
    case PROBE_CALLOC:
    case PROBE_CALLOC_BY_MALLOC:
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

/* Returns whether to sample an allocation. It seeds the thread's sampler on first use. */
VERIFIED_ONCE int should_sample(struct sampler *sampler, __u64 size, __u32 interval)
{
    if (!sampler)
        return false;
    if (!sampler->draws)
        sampler_start(sampler, (__u64)bpf_get_prandom_u32() << 32 | bpf_get_prandom_u32(), interval);
    return sampler_takes(sampler, size, interval);
}

/*
 * Returns the interval to sample with. If the density has changed, it makes the thread's sampler start again,
 * because the gap to the next sample point was drawn with the old interval.
 */
static __always_inline __u32 current_interval(struct thread_data *thread)
{
    __u32 density = block_density & DENSITY_MASK;
    if (thread->density != density) {
        thread->density = density;
        thread->sampler.draws = 0;
    }
    return sample_interval >> density;
}

/* Returns the thread's call. One that was pending when the probes were last taken out is forgotten. */
static __always_inline struct allocator_call *current_call(struct thread_data *thread, __u64 cookie)
{
    const struct process_slot *process = process_in_slot(cookie_slot(cookie));
    if (process && thread->call.tracking_round != process->tracking_round) {
        thread->call.tracking_round = process->tracking_round;
        thread->call.stack_pointer = 0;
    }
    return &thread->call;
}

/*
 * Handles the entry to an allocator function: decides whether to sample the call, and saves what its return
 * will need. Returns whether the return must be probed.
 */
static __always_inline bool on_allocation_called(__u64 cookie, const struct call_arguments *arguments)
{
    struct thread_data *thread = current_thread();
    if (!thread)
        return false;
    struct allocator_call *call = current_call(thread, cookie);
    /*
     * If operator new is pending, it has either thrown or passed its work to this call, so this call replaces
     * it.
     */
    if (call->stack_pointer && !call->can_throw) {
        /* realloc and memalign call malloc, or jump to it. Only the outer call is counted. */
        if (call->stack_pointer - arguments->stack_pointer < NESTED_CALL_STACK_BYTES)
            return false;
        count_loss(KERNEL_LOST_CALL);
    }

    enum probe_role role = cookie_role(cookie);
    call->size = requested_bytes(role, arguments);
    call->is_sampled = should_sample(&thread->sampler, call->size, current_interval(thread)) && call->size;
    call->can_throw = role == PROBE_NEW;
    call->result_address = arguments->first;
    call->old_address = 0;
    if (call->size < MAPPED_BLOCK_BYTES_MIN)
        count_chunk(min_chunk_bytes(call->size), 1);
    if (role == PROBE_REALLOC) {
        count_chunk(chunk_header(arguments->first), -1);
        /* Remove the record here: by the time realloc returns, another thread may have the address. */
        struct map_key key = {arguments->first, cookie_image(cookie), 0};
        if (remove_block(cookie, &key, &call->old_block))
            call->old_address = key.address;
    }
    bool wants_return = call->is_sampled || call->size >= MAPPED_BLOCK_BYTES_MIN ||
                        (role != PROBE_MALLOC && role != PROBE_CALLOC && role != PROBE_NEW);
    call->stack_pointer = wants_return ? arguments->stack_pointer : 0;
    return wants_return;
}

/*
 * Finishes with the sampled block that was passed to realloc. It reports the block as gone if realloc
 * released it, and otherwise puts its record back in the map.
 */
static __always_inline void finish_realloc(const struct allocator_call *call, __u32 image, bool is_released)
{
    struct map_key key = {call->old_address, image, 0};
    struct block_record block = call->old_block;
    if (is_released || !insert_block(&key, &block))
        send_block(EVENT_BLOCK_RESIZED, &key, &block);
}

/* Returns whether this hit is the return of the thread's pending call, by comparing stack pointers. */
static __always_inline bool ends_call(const struct allocator_call *call, __u64 cookie, __u64 stack_pointer)
{
    union site_info site_info = cookie_site_info(cookie);
    /*
     * An exit of operator new may be code that it shares with a function that it calls, so check the depth.
     */
    if (site_info.role == PROBE_NEW_EXIT)
        return call->stack_pointer && call->can_throw &&
               (site_info.frame_words == FRAME_WORDS_UNKNOWN ||
                call->stack_pointer == stack_pointer + site_info.frame_words * sizeof(__u64));
    return call->stack_pointer == stack_pointer;
}

/* Handles the return of an allocator function, whose return value is `result`. */
static __noinline void on_allocation_returned(__u64 cookie, __u64 stack_pointer, __u64 result)
{
    struct thread_data *thread = current_thread();
    if (!thread || !ends_call(current_call(thread, cookie), cookie, stack_pointer))
        return;
    struct allocator_call *call = &thread->call;
    call->stack_pointer = 0;
    /* If realloc returns NULL it has failed and the old block is still live, unless the new size was 0. */
    if (call->old_address)
        finish_realloc(call, cookie_image(cookie), result || !call->size);
    if (!call->is_sampled && call->size < MAPPED_BLOCK_BYTES_MIN)
        return;
    if (cookie_role(cookie) == PROBE_POSIX_MEMALIGN)
        result = (int)result == 0 ? read_word(call->result_address) : 0;
    struct process_slot *process = result ? process_before_shutdown(cookie) : NULL;
    if (!process)
        return;
    __u64 header = call->size >= MAPPED_BLOCK_BYTES_MIN ? chunk_header(result) : 0;
    count_chunk(header, 1);
    /* Report the mapping even if the block is not sampled: the sampled blocks account for its pages too. */
    if (header & CHUNK_IS_MAPPED)
        on_block_mapped(process->image, result, call->size);
    if (call->is_sampled)
        record_block(process, thread, result, call->size, 0, false);
}
