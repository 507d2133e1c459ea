/*
 * Tracks small Python objects by the pymalloc pool that holds them. A whole pool is charged to the stack that
 * opened it. Optimised builds of CPython inline every step of the allocator except the opening of a pool, so
 * single objects cannot be probed.
 */
#pragma once

#include "frames.h"

/* The sampled pools. It has room for twice the number at which user space starts to downsample them. */
struct {
    __uint(type, BPF_MAP_TYPE_HASH);
    __uint(max_entries, 2 * POOLS_SAMPLED_MAX);
    __type(key, struct map_key);
    __type(value, struct pool_record);
} pools SEC(".maps");

static __always_inline void send_pool(const struct map_key *key, const struct pool_record *pool)
{
    struct pool_event event = {{EVENT_POOL_READ, key->image, key->address}, *pool};
    send(&event, sizeof(event), false);
}

/*
 * Reads a pool's header again and sends its count of used blocks. It does nothing if the header is
 * unreadable, or if the pool has been reused for another block size.
 */
static __noinline void refresh_pool(const struct map_key *key, struct pool_record *pool, __u32 pool_bytes)
{
    struct pool_header header;
    if (!read_user(&header, sizeof(header), key->address) ||
        pool_block_bytes(&header, pool_bytes) != pool->block_bytes)
        return;
    pool->used_blocks = header.used_blocks;
    send_pool(key, pool);
}

/*
 * Notes the new pool of a size class, and refreshes the one that was opened before it. A size class needs a
 * new pool when the previous one has filled up or emptied, so reading that one here reveals objects that are
 * created and freed between two polls by user space.
 */
static __always_inline void read_previous_pool(struct process_slot *process, __u32 size_class, __u64 address)
{
    __u64 *newest = &process->newest_pools[size_class % POOL_SIZE_CLASSES];
    struct map_key key = {*newest, process->image, 0};
    *newest = address;
    struct pool_record *pool = key.address == address ? NULL : bpf_map_lookup_elem(&pools, &key);
    if (pool)
        refresh_pool(&key, pool, process->python.layout.pool_bytes);
}

/*
 * Handles the opening of a pool that is not sampled. Its previous use may have been sampled, at a lower
 * level. That record is then deleted, and the event of the unsampled pool tells user space to drop it too.
 */
static __always_inline void forget_pool(const struct map_key *key, const struct pool_record *unsampled)
{
    if (bpf_map_lookup_elem(&pools, key) && bpf_map_delete_elem(&pools, key) == 0)
        send_pool(key, unsampled);
}

/* Handles the return of allocate_from_new_pool: records the pool and its stack, if the pool is sampled. */
static __noinline void on_pool_opened(struct process_slot *process, __u64 first_block)
{
    __u32 pool_bytes = process->python.layout.pool_bytes;
    struct map_key key = {pool_of_block(first_block, pool_bytes), process->image, 0};
    struct pool_header header;
    read_user(&header, sizeof(header), key.address);
    struct pool_record pool = {.block_bytes = pool_block_bytes(&header, pool_bytes), .used_blocks = 1};
    if (!pool.block_bytes) {
        count_loss(KERNEL_LOST_POOL);
        return;
    }
    read_previous_pool(process, header.size_class, key.address);
    pool.downsampling = pool_downsampling;
    if (!pool_is_sampled(key.address, pool.downsampling)) {
        forget_pool(&key, &pool);
        return;
    }
    struct thread_data *thread = current_thread();
    if (!thread)
        return;
    pool.stack = current_stack(process, thread);
    pool.allocated_ns = bpf_ktime_get_ns();
    if (bpf_map_update_elem(&pools, &key, &pool, BPF_ANY) == 0)
        send_pool(&key, &pool);
    else
        count_loss(KERNEL_LOST_POOL);
}

/* Deletes the records of all pools in an arena that is being unmapped, and tells user space. */
static __always_inline void on_arena_freed(const struct process_slot *process, __u64 arena)
{
    __u32 pool_bytes = process->python.layout.pool_bytes;
    struct map_key key = {arena_first_pool(arena, pool_bytes), process->image, 0};
    for (__u32 i = 0; i < POOLS_PER_ARENA && arena_holds_pool(arena, key.address, pool_bytes); i++) {
        bpf_map_delete_elem(&pools, &key);
        key.address += pool_bytes;
    }
    struct event_header event = {EVENT_ARENA_FREED, key.image, arena};
    send(&event, sizeof(event), false);
}

/* Selects the pools that refresh_pool_of_image() reads. */
struct pool_filter {
    __u32 image, pool_bytes;
};

static long refresh_pool_of_image(void *map __attribute__((unused)), const struct map_key *key,
                                  struct pool_record *pool, const struct pool_filter *filter)
{
    if (key->image == filter->image)
        refresh_pool(key, pool, filter->pool_bytes);
    return 0;
}

/* Refreshes every sampled pool of the process's current image. */
static __always_inline void read_all_pools(const struct process_slot *process)
{
    struct pool_filter filter = {process->image, process->python.layout.pool_bytes};
    bpf_for_each_map_elem(&pools, refresh_pool_of_image, &filter, 0);
}
