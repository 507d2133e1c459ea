/* What the recorder's files share: recorder.c takes events, audit.c checks the maps, and crowding.c bounds
 * them. */
#pragma once

#include "collect/gpu_events.h"
#include "collect/recorder.h"

struct recorder {
    struct bpf_handle *bpf;
    struct bpf_settings settings;
    struct sample_stacks *stacks;
    struct ledger *ledger;
    struct gpu_ledger *gpus; /* if they are watched */
    struct gpu_listener gpu_listener;
    struct sampled_pages *pages;
    GPtrArray *accounts;
    GHashTable *accounts_by_image;
    const struct stack *rare;
    struct message_queue *messages;
    uint32_t block_downsampling, highest_block_downsampling, pool_downsampling;
    uint32_t blocks_added; /* since they were last counted */
    uint32_t pools_at_last_poll;
    uint64_t consumed_ns;
    bool wants_resync, is_nearly_full, saw_allocation, saw_other_malloc;
    uint64_t samples;
};

static inline struct image_accounts *accounts_of(const struct recorder *recorder, uint32_t image)
{
    return g_hash_table_lookup(recorder->accounts_by_image, GUINT_TO_POINTER(image));
}

static inline uint64_t downsampled_interval(const struct recorder *recorder, uint32_t downsampling)
{
    return (uint64_t)recorder->settings.sample_interval << downsampling;
}

/* By the kernel's slot, which is ahead of the events. */
bool image_is_running(const struct recorder *recorder, const struct image *image);

/* These find the holding or add it. NULL if it has been thinned out. */
struct live_alloc *record_block(struct recorder *recorder, struct image_accounts *accounts, uint64_t address,
                                const struct block_record *record, const struct native_event *native);
struct live_alloc *record_pool(struct recorder *recorder, struct image_accounts *accounts, uint64_t address,
                               const struct pool_record *record);

uint32_t count_pools(const struct recorder *recorder);
void downsample_pools_if_nearly_full(struct recorder *recorder);
void downsample_blocks_if_nearly_full(struct recorder *recorder);
/* Tells the user of a level that is the highest so far, whether the daemon or a gate has chosen it. */
void note_block_downsampling(struct recorder *recorder, uint32_t level);
void relax_block_downsampling(struct recorder *recorder);
