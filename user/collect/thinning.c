#include "collect/thinning.h"

#include "base/log.h"
#include "base/units.h"
#include "collect/downsample.h"
#include "collect/lock.h"
#include "ledger/weight.h"
#include "python/pools.h"

/* The default interval of 512 KiB starts as 16 KiB. */
#define FIRST_DENSITY 5
#define BURST_INTERVAL_BYTES 4096
#define SAMPLES_PER_SECOND_MAX 500
/* This many samples above that rate thin the sampling by one step. */
#define EXCESS_SAMPLES_MAX 200
/*
 * Each step is also taken once this many more samples are live. Blocks therefore reach the default interval
 * long before their map is full, and the pool poll stays short.
 */
#define LIVE_BLOCKS_PER_STEP 8192
#define LIVE_POOLS_PER_STEP 1024

void recorder_start_sampling(struct recorder *recorder)
{
    assert_collect_locked();
    struct bpf_settings settings = recorder->settings;
    recorder->block_density = settings.starts_dense ? FIRST_DENSITY : 0;
    recorder->pool_downsampling =
        settings.starts_dense ? 0 : pools_usual_downsampling(settings.sample_interval);
    bpf_handle_set_block_density(recorder->bpf, recorder->block_density);
    bpf_handle_set_pool_downsampling(recorder->bpf, recorder->pool_downsampling);
}

void recorder_sample_for_burst(struct recorder *recorder, bool is_in_burst)
{
    assert_collect_locked();
    uint32_t density = recorder->block_density;
    while (is_in_burst && density < DENSITY_MASK &&
           recorder->settings.sample_interval >> density > BURST_INTERVAL_BYTES)
        density++;
    recorder->is_in_burst = is_in_burst;
    bpf_handle_set_block_density(recorder->bpf, density);
    bpf_handle_set_pool_downsampling(recorder->bpf, is_in_burst ? recorder->pool_downsampling_min
                                                                : recorder->pool_downsampling);
}

/*
 * Adds a sample, and returns whether the rate is too high. Events that were already on their way at the last
 * step must not cause the next one, so `share` is the probability that the sample would still be taken now.
 */
static bool exceeds_rate(struct sample_rate *rate, uint64_t time_ns, double share)
{
    double seconds = (double)(time_ns - MIN(rate->latest_ns, time_ns)) / 1e9;
    rate->latest_ns = MAX(rate->latest_ns, time_ns);
    rate->excess_samples = MAX(rate->excess_samples - seconds * SAMPLES_PER_SECOND_MAX, 0) + share;
    return rate->excess_samples > EXCESS_SAMPLES_MAX;
}

static bool thin_blocks_if_busy(struct recorder *recorder, const struct block_record *block)
{
    uint32_t density = recorder->block_density, interval = recorder->settings.sample_interval;
    if (!density)
        return false;
    double share = (double)sample_weight(block->size, interval >> block->density) /
                   (double)sample_weight(block->size, interval >> density);
    if (!exceeds_rate(&recorder->block_rate, block->allocated_ns, share) &&
        count_blocks(recorder) < LIVE_BLOCKS_PER_STEP * (FIRST_DENSITY - density + 1))
        return false;
    recorder->block_rate.excess_samples = 0;
    bpf_handle_set_block_density(recorder->bpf, --recorder->block_density);
    log_info("blocks are now sampled once per %s", as_size(interval >> recorder->block_density).text);
    return true;
}

static void thin_pools_if_busy(struct recorder *recorder, const struct pool_record *pool)
{
    uint32_t level = recorder->pool_downsampling;
    /* An event about an older pool is a new reading of its header, and not a sample. */
    if (level >= pools_usual_downsampling(recorder->settings.sample_interval) ||
        pool->allocated_ns <= recorder->pool_rate.latest_ns)
        return;
    if (!exceeds_rate(&recorder->pool_rate, pool->allocated_ns, ldexp(1, pool->downsampling - (int)level)) &&
        count_pools(recorder) < LIVE_POOLS_PER_STEP * (level + 1))
        return;
    recorder->pool_rate.excess_samples = 0;
    bpf_handle_set_pool_downsampling(recorder->bpf, ++recorder->pool_downsampling);
    log_info("one new pool in %u is now sampled", 1U << recorder->pool_downsampling);
}

bool recorder_thin_if_busy(struct recorder *recorder, const struct event_header *event)
{
    assert_collect_locked();
    if (recorder->is_in_burst)
        return false;
    if (event->type == EVENT_NATIVE_STACK)
        event = &((const struct native_event *)event)->allocation.block.head;
    if (event->type == EVENT_POOL_READ)
        thin_pools_if_busy(recorder, &((const struct pool_event *)event)->pool);
    return event->type == EVENT_BLOCK_ALLOCATED &&
           thin_blocks_if_busy(recorder, &((const struct block_event *)event)->block);
}
