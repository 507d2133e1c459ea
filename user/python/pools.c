#include "python/pools.h"

#include "page_sampler.h"
#include "proc/pagemap.h"
#include "pymalloc.h"

struct pool_reading {
    struct live_alloc *pool;
    uint64_t bytes;
};

uint32_t pools_first_downsampling(uint32_t sample_interval)
{
    return g_bit_storage(MAX(sample_interval / 8 / USUAL_POOL_BYTES, 1)) - 1;
}

uint64_t pool_weight(const struct live_alloc *pool, uint32_t used_blocks, uint32_t downsampling)
{
    return (uint64_t)used_blocks * pool->unit_bytes << downsampling;
}

GArray *pools_read(const struct live_allocs *pools, const struct interpreter *python, uint32_t downsampling)
{
    g_autoptr(GPtrArray) all = live_allocs_list(pools);
    GArray *readings = g_array_sized_new(FALSE, FALSE, sizeof(struct pool_reading), all->len);
    for (guint i = 0; i < all->len && process_await_safe_reading(python->process, 0); i++) {
        struct live_alloc *pool = all->pdata[i];
        struct pool_header header;
        bool is_same_pool = process_read(python->process, pool->address, &header, sizeof(header)) &&
                            pool_block_bytes(&header, python->layout->frames.pool_bytes) == pool->unit_bytes;
        struct pool_reading reading = {
            pool, is_same_pool ? pool_weight(pool, header.used_blocks, downsampling) : 0};
        g_array_append_val(readings, reading);
    }
    return readings;
}

void pools_apply(struct live_allocs *pools, const GArray *readings)
{
    /* Losses before gains, or the total would pass through a peak that never was. */
    for (int gains = 0; gains <= 1; gains++) {
        for (guint i = 0; i < readings->len; i++) {
            const struct pool_reading *reading = &g_array_index(readings, struct pool_reading, i);
            if ((reading->bytes > reading->pool->bytes) == gains)
                live_allocs_resize(pools, reading->pool, reading->bytes);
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
        pool->confirmed = pool_is_followed(pool->address, downsampling);
    }
    live_allocs_drop_unconfirmed(pools);
    g_autoptr(GPtrArray) kept = live_allocs_list(pools);
    for (guint i = 0; i < kept->len; i++)
        live_allocs_double(pools, kept->pdata[i]);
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
