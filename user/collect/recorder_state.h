/* What the recorder's files share: recorder.c takes events, audit.c checks the maps, and crowding.c bounds
 * them. */
#pragma once

#include "collect/gpu_events.h"
#include "collect/recorder.h"

struct recorder {
    struct kernel *kernel;
    struct kernel_settings settings;
    struct sample_stacks *stacks;
    struct ledger *ledger;
    struct gpu_ledger *gpus; /* if they are watched */
    struct gpu_listener gpu_listener;
    struct page_table *pages;
    GPtrArray *books;
    GHashTable *books_by_image;
    const struct stack *rare;
    struct notices *notices;
    uint32_t block_thinning, highest_block_thinning, pool_thinning;
    uint32_t blocks_added; /* since they were last counted */
    uint32_t pools_at_last_poll;
    uint64_t drained_ns;
    bool wants_audit, is_crowded, saw_allocation, saw_other_malloc;
    uint64_t samples;
};

static inline struct books *books_of(const struct recorder *recorder, uint32_t image)
{
    return g_hash_table_lookup(recorder->books_by_image, GUINT_TO_POINTER(image));
}

static inline uint64_t thinned_interval(const struct recorder *recorder, uint32_t thinning)
{
    return (uint64_t)recorder->settings.sample_interval << thinning;
}

/* By the kernel's slot, which is ahead of the events. */
bool image_is_running(const struct recorder *recorder, const struct image *image);

/* These find the holding or add it. NULL if it has been thinned out. */
struct holding *hold_block(struct recorder *recorder, struct books *books, uint64_t address,
                           const struct block_record *record, const struct native_event *native);
struct holding *hold_pool(struct recorder *recorder, struct books *books, uint64_t address,
                          const struct pool_record *record);

uint32_t count_pools(const struct recorder *recorder);
void thin_pools_if_crowded(struct recorder *recorder);
void thin_blocks_if_crowded(struct recorder *recorder);
/* Tells the user of a level that is the highest so far, whether the daemon or a gate has chosen it. */
void note_block_thinning(struct recorder *recorder, uint32_t level);
void relax_block_thinning(struct recorder *recorder);
