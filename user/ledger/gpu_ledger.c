#include "ledger/gpu_ledger.h"

#include <assert.h>
#include <math.h>

#include "downsampling.h"
#include "ledger/block_downsample.h"

struct gpu_ledger {
    struct ledger *lines;
    GPtrArray *processes;   /* of struct gpu_process */
    struct gpu_stats stats; /* summed over all processes */
    uint32_t downsampling, highest_downsampling;
};

struct gpu_process {
    struct gpu_ledger *ledger;
    struct ledger_owner *owner;
    struct live_allocs *blocks;
    struct gpu_device devices[GPUS_MAX]; /* this process's totals; the peaks are not set */
};

struct gpu_ledger *gpu_ledger_new(void)
{
    struct gpu_ledger ledger = {ledger_new(), g_ptr_array_new(), .stats.no_data_reason = ""};
    return g_memdup2(&ledger, sizeof(ledger));
}

void gpu_ledger_free(struct gpu_ledger *ledger)
{
    if (!ledger)
        return;
    g_ptr_array_unref(ledger->processes);
    ledger_free(ledger->lines);
    g_free(ledger);
}

void gpu_ledger_start(struct gpu_ledger *ledger, uint64_t now_ns)
{
    history_start(ledger_history(ledger->lines), now_ns);
}

/* For a GPU, the growth to be explained is that of torch's own total of allocated bytes. */
static struct growth_breakdown growth_breakdown_of(const struct gpu_ledger *ledger)
{
    struct gpu_device sum = gpu_stats_sum(&ledger->stats);
    return (struct growth_breakdown){.total_growth = sum.allocated_bytes - sum.before_bytes,
                                     .held = (int64_t)ledger_held(ledger->lines),
                                     .pre_attach_freed = MAX(sum.pre_attach_freed_bytes, 0)};
}

void gpu_ledger_tick(struct gpu_ledger *ledger, uint64_t now_ns)
{
    struct growth_breakdown breakdown = growth_breakdown_of(ledger);
    history_note_breakdown(ledger_history(ledger->lines), &breakdown, now_ns);
    history_tick(ledger_history(ledger->lines), now_ns);
}

uint32_t gpu_ledger_count_blocks(const struct gpu_ledger *ledger)
{
    uint32_t count = 0;
    for (guint i = 0; i < ledger->processes->len; i++)
        count += live_allocs_count(((struct gpu_process *)ledger->processes->pdata[i])->blocks);
    return count;
}

uint32_t gpu_ledger_downsampling(const struct gpu_ledger *ledger)
{
    return ledger->downsampling;
}

bool gpu_ledger_set_downsampling(struct gpu_ledger *ledger, uint32_t level)
{
    for (guint i = 0; i < ledger->processes->len && level > ledger->downsampling; i++)
        blocks_downsample(((struct gpu_process *)ledger->processes->pdata[i])->blocks, GPU_BLOCK_BYTES_MIN,
                          level);
    bool is_highest = level > ledger->highest_downsampling;
    ledger->downsampling = level;
    ledger->highest_downsampling = MAX(ledger->highest_downsampling, level);
    return is_highest;
}

struct gpu_process *gpu_process_new(struct gpu_ledger *ledger, const char *label)
{
    struct gpu_process *process = g_new(struct gpu_process, 1);
    *process = (struct gpu_process){ledger, ledger_register(ledger->lines, label),
                                    .blocks = live_allocs_new(ledger->lines)};
    g_ptr_array_add(ledger->processes, process);
    return process;
}

void gpu_process_retire(struct gpu_process *process, const char *successor)
{
    for (int index = 0; index < GPUS_MAX; index++) {
        struct gpu_device *all = &process->ledger->stats.devices[index], *own = &process->devices[index];
        all->allocated_bytes -= own->allocated_bytes;
        all->reserved_bytes -= own->reserved_bytes;
        all->pre_attach_freed_bytes += MAX(own->before_bytes - own->pre_attach_freed_bytes, 0);
    }
    live_allocs_free(process->blocks);
    ledger_retire(process->ledger->lines, process->owner, successor);
    g_ptr_array_remove_fast(process->ledger->processes, process);
    g_free(process);
}

struct live_allocs *gpu_process_blocks(const struct gpu_process *process)
{
    return process->blocks;
}

/*
 * Updates a device's totals from a report. `change` is the bytes that the reported call itself added. The
 * first report uses it to work out what the process had allocated before the attach.
 */
static void note_totals(struct gpu_process *process, uint32_t index, int64_t allocated, int64_t reserved,
                        int64_t change)
{
    assert(index < GPUS_MAX);
    struct gpu_device *all = &process->ledger->stats.devices[index], *own = &process->devices[index];
    if (!own->reports++) {
        own->before_bytes = MAX(allocated - change, 0);
        all->before_bytes += own->before_bytes;
        all->peak_allocated_bytes = MAX(all->peak_allocated_bytes, all->allocated_bytes + own->before_bytes);
    }
    all->reports++;
    all->allocated_bytes += allocated - own->allocated_bytes;
    all->reserved_bytes += reserved - own->reserved_bytes;
    all->peak_allocated_bytes = MAX(all->peak_allocated_bytes, all->allocated_bytes);
    all->peak_reserved_bytes = MAX(all->peak_reserved_bytes, all->reserved_bytes);
    own->allocated_bytes = allocated;
    own->reserved_bytes = reserved;
}

static void note_report(struct gpu_process *process, struct gpu_report report, int sign)
{
    note_totals(process, gpu_of_block(report.key), (int64_t)report.allocated_bytes,
                (int64_t)report.reserved_bytes, sign * (int64_t)report.bytes);
}

struct live_alloc *gpu_process_add_block(struct gpu_process *process, struct gpu_report report,
                                         const struct stack *stack)
{
    struct live_alloc *block = live_allocs_find(process->blocks, report.key, report.allocated_ns);
    uint32_t halvings = MAX(report.halvings, downsampling_halvings(report.bytes, GPU_BLOCK_BYTES_MIN,
                                                                   process->ledger->downsampling));
    if (block || !report.allocated_ns ||
        !survives_downsampling(report.key, report.allocated_ns, report.halvings, halvings))
        return block;
    block = live_allocs_add(process->blocks, report.key, report.allocated_ns,
                            ledger_account(process->owner, stack, KIND_FIRST_GPU + gpu_of_block(report.key)));
    block->unit_bytes = report.bytes;
    block->halvings = halvings;
    block->chance = ldexp(1, -(int)halvings);
    live_allocs_resize(process->blocks, block, report.bytes << halvings);
    return block;
}

void gpu_process_record_alloc(struct gpu_process *process, struct gpu_report report,
                              const struct stack *stack)
{
    note_report(process, report, 1);
    gpu_process_add_block(process, report, stack);
}

/*
 * The free of a block that downsampling dropped looks like the free of a block from before the attach, so it
 * is counted as one. To make up for that, the free of a recorded block subtracts the bytes that it
 * represented beyond its own size. The sum is unbiased.
 */
void gpu_process_record_free(struct gpu_process *process, struct gpu_report report, uint64_t freed_ns)
{
    note_report(process, report, -1);
    struct live_alloc *block = live_allocs_find(process->blocks, report.key, report.allocated_ns);
    /* BPF had the block and nothing has been downsampled, so the allocation's event was lost. */
    bool was_lost = !block && report.allocated_ns && !process->ledger->highest_downsampling;
    int64_t pre_attach_bytes = was_lost ? 0 : (int64_t)(report.bytes - (block ? block->bytes : 0));
    if (block)
        live_allocs_drop_freed(process->blocks, block, freed_ns);
    process->devices[gpu_of_block(report.key)].pre_attach_freed_bytes += pre_attach_bytes;
    process->ledger->stats.devices[gpu_of_block(report.key)].pre_attach_freed_bytes += pre_attach_bytes;
}

void gpu_process_record_oom(struct gpu_process *process, struct gpu_failure failure)
{
    note_totals(process, failure.device, failure.allocated_bytes, failure.reserved_bytes, 0);
    failure.count = process->ledger->stats.failure.count + 1;
    process->ledger->stats.failure = failure;
    ledger_note_failure(process->ledger->lines);
}

struct snapshot *gpu_ledger_export(struct gpu_ledger *ledger, const struct snapshot *host, bool with_labels)
{
    struct history *history = ledger_history(ledger->lines);
    struct snapshot *snapshot = snapshot_new();
    struct gpu_device sum = gpu_stats_sum(&ledger->stats);
    snapshot->time_us = host->time_us;
    snapshot->watched_seconds = host->watched_seconds;
    snapshot->run = host->run;
    snapshot->run.exact_seconds = snapshot->run.paused_seconds = 0;
    snapshot->run.bursts = 0;
    snapshot->run.sample_interval =
        ledger->highest_downsampling ? (int64_t)GPU_BLOCK_BYTES_MIN << ledger->highest_downsampling : 1;
    snapshot->run.baseline_bytes = sum.before_bytes;
    snapshot->totals.samples = sum.reports;
    snapshot->breakdown = growth_breakdown_of(ledger);
    snapshot->gpu_stats = ledger->stats;
    for (struct gpu_device *device = snapshot->gpu_stats.devices;
         device < snapshot->gpu_stats.devices + GPUS_MAX; device++)
        device->pre_attach_freed_bytes = MAX(device->pre_attach_freed_bytes, 0);
    ledger_export(ledger->lines, snapshot, with_labels);
    snapshot_add_up(snapshot);
    for (guint i = 0; i < ledger->processes->len; i++) {
        g_autoptr(GPtrArray) blocks =
            live_allocs_list(((struct gpu_process *)ledger->processes->pdata[i])->blocks);
        for (guint j = 0; j < blocks->len; j++) {
            const struct live_alloc *block = blocks->pdata[j];
            history_note_block(history, ledger_line_history(block->account),
                               (struct live_block){block->unit_bytes, block->bytes, block->allocated_ns, 0});
        }
    }
    history_export(history, snapshot);
    return snapshot;
}

void gpu_ledger_start_interval(struct gpu_ledger *ledger)
{
    ledger_start_interval(ledger->lines);
}

void gpu_ledger_gc(struct gpu_ledger *ledger, struct stack_table *table, const struct stack *rare,
                   struct marks *marks)
{
    mark(marks, ledger->stats.failure.frame);
    ledger_gc(ledger->lines, table, rare, marks);
}
