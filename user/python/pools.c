#include "python/pools.h"

#include "base/blocking.h"
#include "page_sampler.h"
#include "proc/pagemap.h"
#include "pymalloc.h"

struct pool_reading {
    struct live_alloc listed; /* a copy of the pool as pools_list() found it */
    uint32_t used_blocks;
};

uint32_t pools_usual_downsampling(uint32_t sample_interval)
{
    return g_bit_storage(MAX(sample_interval / 8 / USUAL_POOL_BYTES, 1)) - 1;
}

uint64_t pool_weight(const struct live_alloc *pool, uint32_t used_blocks)
{
    uint64_t bytes = (uint64_t)used_blocks * pool->unit_bytes << pool->halvings;
    /* During a pause, no event says that another line has reopened a pool. So a carried one only shrinks. */
    return pool->is_carried ? MIN(bytes, pool->bytes) : bytes;
}

GArray *pools_list(const struct live_allocs *pools)
{
    g_autoptr(GPtrArray) all = live_allocs_list(pools);
    GArray *readings = g_array_sized_new(FALSE, FALSE, sizeof(struct pool_reading), all->len);
    for (guint i = 0; i < all->len; i++)
        g_array_append_vals(readings, &(struct pool_reading){*(const struct live_alloc *)all->pdata[i], 0},
                            1);
    return readings;
}

void pools_read(GArray *readings, const struct interpreter *python)
{
    assert_may_block();
    guint count = 0;
    for (; count < readings->len && process_await_safe_reading(python->process, 0); count++) {
        struct pool_reading *reading = &g_array_index(readings, struct pool_reading, count);
        struct pool_header header;
        /* A pool that is unmapped, or now serves another size, holds none of the objects that were sampled.
         */
        if (process_read(python->process, reading->listed.address, &header, sizeof(header)) &&
            pool_block_bytes(&header, python->layout->frames.pool_bytes) == reading->listed.unit_bytes)
            reading->used_blocks = header.used_blocks;
    }
    g_array_set_size(readings, count);
}

void pools_apply(struct live_allocs *pools, const GArray *readings)
{
    /* Pools shrink before others grow, or the total would pass through a peak that never was. */
    for (int grows = 0; grows <= 1; grows++) {
        for (guint i = 0; i < readings->len; i++) {
            const struct pool_reading *reading = &g_array_index(readings, struct pool_reading, i);
            const struct live_alloc *listed = &reading->listed;
            uint64_t bytes = pool_weight(listed, reading->used_blocks);
            if (bytes == listed->bytes || (bytes > listed->bytes) != grows)
                continue;
            struct live_alloc *pool = live_allocs_find(pools, listed->address, listed->allocated_ns);
            if (!pool || pool->bytes != listed->bytes || pool->halvings != listed->halvings)
                continue;
            if (bytes || !pool->is_carried)
                live_allocs_resize(pools, pool, bytes);
            else
                live_allocs_drop(pools, pool->address);
        }
    }
}

void pools_drop_arena(struct live_allocs *pools, uint64_t arena, uint32_t pool_bytes)
{
    for (uint64_t pool = arena_first_pool(arena, pool_bytes); arena_holds_pool(arena, pool, pool_bytes);
         pool += pool_bytes)
        live_allocs_drop(pools, pool);
}

void pools_downsample(struct live_allocs *pools, uint32_t downsampling)
{
    g_autoptr(GPtrArray) all = live_allocs_list(pools);
    for (guint i = 0; i < all->len; i++) {
        struct live_alloc *pool = all->pdata[i];
        pool->confirmed = pool_is_sampled(pool->address, downsampling);
    }
    live_allocs_drop_unconfirmed(pools);
    g_autoptr(GPtrArray) kept = live_allocs_list(pools);
    for (guint i = 0; i < kept->len; i++) {
        for (struct live_alloc *pool = kept->pdata[i]; pool->halvings < downsampling; pool->halvings++)
            live_allocs_double(pools, pool);
    }
}

void pools_poll_pages(const struct process *process, struct residency *found)
{
    for (guint i = 0; i < found->pages->len; i++) {
        struct resident_page *page = &g_array_index(found->pages, struct resident_page, i);
        struct pool_header header;
        if (page->is_heap || !page->pool_resident_pages || !page_poll_may_read(process, found) ||
            !process_read(process, pool_of_block(page->address, found->pool_bytes), &header, sizeof(header)))
            continue;
        uint32_t block_bytes = pool_block_bytes(&header, found->pool_bytes);
        if (!block_bytes)
            continue;
        uint64_t used_bytes = header.used_blocks * block_bytes / page->pool_resident_pages;
        page->is_heap = page->is_pool = true;
        page->free_bytes = PAGE_BYTES - MIN(used_bytes, PAGE_BYTES);
    }
}
