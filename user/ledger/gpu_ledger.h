/*
 * Accounts for the GPU memory that torch's caching allocator reports. GPU memory has its own ledger and
 * history, so it can never be added to host memory. Every block is recorded until the BPF map is nearly full,
 * and small blocks are downsampled after that.
 *
 * Not thread-safe: the caller holds the collect lock. Times are on the monotonic clock.
 */
#pragma once

#include "ledger/live_allocs.h"

struct gpu_ledger;

/* One process's part of the GPU ledger. */
struct gpu_process;

/* One allocation or free that torch has reported. */
struct gpu_report {
    uint64_t key;                             /* from gpu_block_key() */
    uint64_t allocated_ns, bytes;             /* when the block was allocated, and its size */
    uint64_t allocated_bytes, reserved_bytes; /* the process's totals on that device after this report */
    uint32_t halvings;                        /* those that BPF applied; see downsampling.h */
};

/* Returns an empty ledger, which the caller frees with gpu_ledger_free(). */
struct gpu_ledger *gpu_ledger_new(void);

/* Frees the ledger. All of its processes must have been retired. NULL is allowed. */
void gpu_ledger_free(struct gpu_ledger *ledger);

/* Sets the moment from which the timelines count. */
void gpu_ledger_start(struct gpu_ledger *ledger, uint64_t now_ns);

/* Appends a point to each timeline, as history_tick() does. */
void gpu_ledger_tick(struct gpu_ledger *ledger, uint64_t now_ns);

/* Returns the number of live blocks that are recorded, in all processes. */
uint32_t gpu_ledger_count_blocks(const struct gpu_ledger *ledger);

/* Returns the current downsampling level. At level 0 every new block is recorded. */
uint32_t gpu_ledger_downsampling(const struct gpu_ledger *ledger);

/*
 * Sets the downsampling level. Raising it drops some live blocks and reweights the others, and lowering it
 * affects only new blocks. Returns whether the level is higher than it has ever been.
 */
bool gpu_ledger_set_downsampling(struct gpu_ledger *ledger, uint32_t level);

/* Adds a process under this label, as ledger_register() does. End it with gpu_process_retire(). */
struct gpu_process *gpu_process_new(struct gpu_ledger *ledger, const char *label);

/*
 * Releases the process's blocks, removes its share of the device totals, and frees it. `successor` is as for
 * ledger_retire().
 */
void gpu_process_retire(struct gpu_process *process, const char *successor);

/* Returns the process's live blocks, by gpu_block_key(). The process owns them. */
struct live_allocs *gpu_process_blocks(const struct gpu_process *process);

/*
 * Records a block without updating the device totals, for a resync from the BPF map. The block's own event
 * may arrive before or after this call. Returns the block, which the process owns, or NULL if downsampling
 * drops it.
 */
struct live_alloc *gpu_process_add_block(struct gpu_process *process, struct gpu_report report,
                                         const struct stack *stack);

/*
 * Records an allocation and the new device totals. If `report.allocated_ns` is 0, BPF has dropped the block
 * by downsampling, and only the totals change.
 */
void gpu_process_record_alloc(struct gpu_process *process, struct gpu_report report,
                              const struct stack *stack);

/*
 * Records a free and the new device totals. `report.allocated_ns` is 0 if the block was allocated before the
 * probe was attached, or was dropped by downsampling.
 */
void gpu_process_record_free(struct gpu_process *process, struct gpu_report report, uint64_t freed_ns);

/*
 * Records an out-of-memory error, and saves what is live as VIEW_FAILURE. This function sets `failure.count`.
 * `failure.device` must be less than GPUS_MAX.
 */
void gpu_process_record_oom(struct gpu_process *process, struct gpu_failure failure);

/*
 * Returns the GPU part of a snapshot, with timelines up to the last tick and no verdicts yet. The caller owns
 * it. It borrows the strings in `host->run`, so `host` must outlive it. `with_labels` is as for
 * ledger_export().
 */
struct snapshot *gpu_ledger_export(struct gpu_ledger *ledger, const struct snapshot *host, bool with_labels);

/* Does ledger_start_interval() for the GPU accounts. */
void gpu_ledger_start_interval(struct gpu_ledger *ledger);

/* Does ledger_gc() for the GPU accounts, and marks the frame of the last out-of-memory error. */
void gpu_ledger_gc(struct gpu_ledger *ledger, struct stack_table *table, const struct stack *rare,
                   struct marks *marks);
