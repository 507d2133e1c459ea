/* The recorder's fields. Only recorder.c, resync.c, pool_poll.c, thinning.c, downsample.c and tracking.c use
 * them. */
#pragma once

#include "collect/gpu_events.h"
#include "resources/tracker.h"

/* A leaky bucket that measures how fast samples come; see thinning.c. */
struct sample_rate {
    uint64_t latest_ns;
    double excess_samples; /* how many more have come than the allowed rate accounts for */
};

struct recorder {
    struct bpf_handle *bpf;
    struct bpf_settings settings;
    struct message_queue *messages;
    struct sample_stacks *stacks;
    const struct stack *rare; /* the top frame of the stacks that a garbage collection has shortened */
    const struct stack *faults_not_traced;
    struct ledger *ledger;
    struct gpu_ledger *gpus; /* NULL unless GPUs are watched */
    struct gpu_listener gpu_listener;
    struct sampled_pages *pages;
    struct resource_tracker *resources;
    GPtrArray *accounts; /* of struct image_accounts */
    GHashTable *accounts_by_image;

    /* Each level of downsampling halves the share of blocks or pools that is sampled. */
    uint32_t block_downsampling, highest_block_downsampling, pool_downsampling;
    uint32_t
        pool_downsampling_min; /* the level to which the pools that were already sampled have been brought */
    uint32_t block_density;    /* see sampler.h; it only falls */
    struct sample_rate block_rate, pool_rate;
    uint32_t blocks_added; /* since the live blocks were last counted */
    uint32_t pools_at_last_poll;
    uint64_t consumed_ns; /* during a resync: all events up to this time have been handled */
    bool wants_resync, is_nearly_full;
    bool is_in_burst;      /* BPF samples more densely than the levels above say */
    bool saw_allocation;   /* an allocator probe was hit in a process whose accounts are closed */
    bool saw_other_malloc; /* a sampled block came from an allocator other than glibc's or pymalloc */
    uint64_t samples;
};

/* Returns NULL if the image has no accounts. */
static inline struct image_accounts *accounts_of(const struct recorder *recorder, uint32_t image)
{
    return g_hash_table_lookup(recorder->accounts_by_image, GUINT_TO_POINTER(image));
}

/* Returns the --sample interval that a level of downsampling amounts to at the current density, in bytes. */
static inline uint64_t downsampled_interval(const struct recorder *recorder, uint32_t downsampling)
{
    return (uint64_t)recorder->settings.sample_interval << downsampling >> recorder->block_density;
}

/* Asks the kernel, which is ahead of the events. */
static inline bool image_is_running(const struct recorder *recorder, const struct image *image)
{
    return bpf_handle_image_is_running(recorder->bpf, image->slot, image->number) &&
           process_has_memory(image->process);
}
