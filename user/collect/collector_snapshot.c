/* The functions of collector.h that copy the recorder's results out: snapshots and sampled blocks. */
#include "collect/collector.h"
#include "collect/collector_state.h"
#include "collect/lock.h"
#include "profile/sampled_block.h"
#include "profile/verdict.h"

static double seconds_between(gint64 start_us, gint64 end_us)
{
    return (double)(end_us - start_us) / G_USEC_PER_SEC;
}

static void add_gpus(const struct collector *collector, struct snapshot *snapshot, bool with_labels)
{
    struct snapshot *gpu = recorder_export_gpus(collector->context.recorder, snapshot, with_labels);
    enum torch_state state = job_torch_state(collector->job);
    if (!gpu->totals.samples || state >= TORCH_TOO_OLD)
        gpu->gpu_stats.no_data_reason = torch_no_data_reason(state);
    snapshot->gpu = gpu;
}

static int64_t unnoticed_bytes(const struct job *job)
{
    double most = 0;
    const GPtrArray *processes = job_processes(job);
    for (guint i = 0; i < processes->len; i++) {
        const struct image_accounts *accounts = ((const struct job_process *)processes->pdata[i])->accounts;
        most = accounts ? MAX(most, heap_estimate_threshold(page_tracker_estimate(accounts->tracker))) : most;
    }
    return (int64_t)most;
}

static void export(struct collector *collector, struct snapshot *snapshot, enum snapshot_reason reason)
{
    struct job *job = collector->job;
    COLLECT_LOCKED();
    event_thread_consume(collector->events);
    process_list_read_limits(collector->process_list, job);
    event_thread_catch_up(collector->events, reason == SNAPSHOT_LAST);

    /* The lock is held from here to the end, so all parts of the snapshot describe one moment. */
    struct job_status status = job_status(job);
    const struct job_stats *stats = job_get_stats(job);
    gint64 now_us = g_get_monotonic_time();
    snapshot->time_us = g_get_real_time();
    snapshot->watched_seconds = seconds_between(collector->started_us, now_us);
    snapshot->run.has_ended = status.ending != IMAGE_RUNNING;
    snapshot->run.baseline_bytes = collector->baseline.bytes;
    snapshot->breakdown = collector->breakdown;
    snapshot->breakdown.age_seconds =
        seconds_between(collector->pages_polled_us, snapshot->run.has_ended ? status.frozen_us : now_us);
    bool with_labels = collector->context.has_cgroups || stats->at_attach + stats->started > 1;
    recorder_export(collector->context.recorder, snapshot, with_labels);
    if (snapshot->run.paused_seconds)
        snapshot->run.unnoticed_bytes = unnoticed_bytes(job);
    if (reason != SNAPSHOT_PREVIEW)
        process_list_note_kills(collector->process_list, job, snapshot, with_labels);
    process_list_describe(collector->process_list, job, snapshot, with_labels);
    if (collector->context.torch_finder)
        add_gpus(collector, snapshot, with_labels);
    if (reason != SNAPSHOT_PREVIEW) {
        recorder_start_interval(collector->context.recorder);
        job_release_victims(job);
    }
    /* The probes come out in the background: a slow reader of the result must not keep them in, and links
     * that close slowly must not delay the result. */
    if (reason == SNAPSHOT_LAST)
        job_unprobe(job);
}

struct snapshot *collector_snapshot(struct collector *collector, enum snapshot_reason reason,
                                    struct run_info run)
{
    struct snapshot *snapshot = snapshot_new();
    snapshot->run.id = snapshot_keep_text(snapshot, run.id);
    snapshot->run.was_running = run.was_running;
    snapshot->run.slowdown = run.slowdown;
    snapshot->run.exact_seconds = run.exact_seconds;
    snapshot->run.paused_seconds = run.paused_seconds;
    snapshot->run.bursts = run.bursts;
    export(collector, snapshot, reason);
    for (struct snapshot *part = snapshot; part; part = part->gpu) {
        snapshot_classify(part);
        linecache_fill(collector->linecache, part);
    }
    return snapshot;
}

/* `pool_bytes` is 0 for blocks. A pool's range is the whole pool, and a block's is the size that was asked
 * for.
 */
static void list_sampled(GArray *blocks, const struct live_allocs *allocs, uint32_t pool_bytes)
{
    g_autoptr(GPtrArray) all = live_allocs_list(allocs);
    for (guint i = 0; i < all->len; i++) {
        const struct live_alloc *alloc = all->pdata[i];
        struct sampled_block block = {
            {alloc->address, alloc->address + (pool_bytes ? pool_bytes : alloc->unit_bytes)},
            ledger_line(alloc->account),
            (uint64_t)((double)alloc->bytes * alloc->chance),
            live_alloc_charge(alloc)};
        if (block.used_bytes)
            g_array_append_val(blocks, block);
    }
}

GHashTable *collector_sampled_blocks(struct collector *collector)
{
    GHashTable *by_pid = g_hash_table_new_full(NULL, NULL, NULL, (GDestroyNotify)g_array_unref);
    COLLECT_LOCKED();
    event_thread_consume(collector->events);
    const GPtrArray *processes = job_processes(collector->job);
    for (guint i = 0; i < processes->len; i++) {
        const struct job_process *proc = processes->pdata[i];
        if (!proc->accounts || !proc->image->plan || proc->state != IMAGE_RUNNING)
            continue;
        GArray *blocks = g_array_new(FALSE, FALSE, sizeof(struct sampled_block));
        list_sampled(blocks, proc->accounts->blocks, 0);
        list_sampled(blocks, proc->accounts->pools, proc->image->python.layout->frames.pool_bytes);
        g_hash_table_insert(by_pid, GUINT_TO_POINTER(proc->image->start.pid), blocks);
    }
    return by_pid;
}

char *collector_source_text(struct collector *collector, const struct frame *frame)
{
    return linecache_text(collector->linecache, frame);
}
