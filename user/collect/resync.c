/* Rebuilds what the recorder holds from the kernel's maps, and deletes the records that are of no more use.
 */
#include "collect/recorder_state.h"
#include "python/pools.h"

/* Its stack may still be in the ring, and its own event follows that. */
static bool is_news(const struct recorder *recorder, struct holdings *holdings, const struct place *place,
                    uint64_t born_ns)
{
    return born_ns >= recorder->drained_ns && !holdings_find(holdings, place->address, born_ns);
}

static bool audit_block(void *context, const struct place *place, const void *record)
{
    struct books *books = books_of(context, place->image);
    if (books && is_news(context, books->blocks, place, ((const struct block_record *)record)->born_ns))
        return true;
    struct holding *block = books ? hold_block(context, books, place->address, record, NULL) : NULL;
    if (block)
        block->confirmed = true;
    return block != NULL;
}

static bool audit_gpu_block(void *context, const struct place *place, const void *pointer)
{
    struct recorder *recorder = context;
    const struct block_record *record = pointer;
    struct books *books = books_of(recorder, place->image);
    if (books && is_news(recorder, gpu_user_blocks(books->gpu), place, record->born_ns))
        return true;
    struct holding *block =
        books ? gpu_events_recover(&recorder->gpu_listener, books, place->address, record) : NULL;
    if (block)
        block->confirmed = true;
    return block != NULL;
}

static bool audit_pool(void *context, const struct place *place, const void *pointer)
{
    struct recorder *recorder = context;
    const struct pool_record *record = pointer;
    struct books *books = books_of(recorder, place->image);
    if (books && is_news(recorder, books->pools, place, record->born_ns))
        return true;
    struct holding *pool = books ? hold_pool(recorder, books, place->address, record) : NULL;
    if (!pool)
        return false;
    pool->confirmed = true;
    /* While the image runs, a poll has newer figures than the record. */
    if (!books->is_running)
        holdings_resize(books->pools, pool, pool_weight(pool, record->used_blocks, recorder->pool_thinning));
    return true;
}

static bool audit_mapped_block(void *context, const struct place *place, const void *end)
{
    struct books *books = books_of(context, place->image);
    if (books)
        g_array_append_vals(books->mapped_blocks, &(struct range){place->address, *(const uint64_t *)end}, 1);
    return books != NULL;
}

/* The pages that blocks stand for would otherwise be counted twice, and those that have replaced them not at
 * all. */
static void audit_mapped_blocks(struct recorder *recorder, bool has_losses)
{
    for (guint i = 0; i < recorder->books->len; i++)
        ((struct books *)recorder->books->pdata[i])->mapped_blocks = ranges_new();
    bool has_all = kernel_visit_mapped_blocks(recorder->kernel, audit_mapped_block, recorder);
    for (guint i = 0; i < recorder->books->len; i++) {
        struct books *books = recorder->books->pdata[i];
        g_autoptr(GArray) ranges = g_steal_pointer(&books->mapped_blocks);
        if (has_losses)
            space_recover(books->space, ranges, has_all && !books->has_claimed_pages,
                          sample_stacks_lost(recorder->stacks));
    }
}

void recorder_audit(struct recorder *recorder, uint64_t drained_ns, bool has_losses)
{
    recorder->drained_ns = drained_ns;
    for (guint i = 0; i < recorder->books->len; i++) {
        struct books *books = recorder->books->pdata[i];
        books->is_running = image_is_running(recorder, books->image);
    }
    audit_mapped_blocks(recorder, has_losses);
    bool has_all_blocks = kernel_visit_blocks(recorder->kernel, audit_block, recorder);
    bool has_all_gpu_blocks =
        !recorder->gpus || kernel_visit_gpu_blocks(recorder->kernel, audit_gpu_block, recorder);
    bool has_all_pools = kernel_visit_pools(recorder->kernel, audit_pool, recorder);
    for (guint i = 0; i < recorder->books->len; i++) {
        struct books *books = recorder->books->pdata[i];
        if (has_all_blocks)
            holdings_drop_unconfirmed(books->blocks);
        if (has_all_gpu_blocks && books->gpu)
            holdings_drop_unconfirmed(gpu_user_blocks(books->gpu));
        if (has_all_pools)
            holdings_drop_unconfirmed(books->pools);
    }
    recorder->wants_audit = !has_all_blocks || !has_all_gpu_blocks || !has_all_pools;
    /* A record that was thinned out may have passed to a new block just before it was deleted. */
    recorder->wants_audit |= recorder->is_crowded;
    recorder->is_crowded = false;
    thin_blocks_if_crowded(recorder);
}

bool recorder_is_crowded(const struct recorder *recorder)
{
    return recorder->is_crowded;
}

bool recorder_wants_audit(const struct recorder *recorder)
{
    return recorder->wants_audit;
}
