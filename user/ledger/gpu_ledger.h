/* The GPUs' own ledger and history, which nothing of the host's is ever added to. */
#pragma once

#include "ledger/live_allocs.h"

struct gpu_ledger;

/* One process's part. */
struct gpu_user;

/* One report of torch's. The totals are those of the process on that device, after it. */
struct gpu_report {
    uint64_t key; /* from gpu_block_key */
    uint64_t allocated_ns, bytes;
    uint64_t allocated_bytes, reserved_bytes;
    uint32_t halvings; /* see thinning.h */
};

struct gpu_ledger *gpu_ledger_new(void);
/* After all of its users. */
void gpu_ledger_free(struct gpu_ledger *ledger);

void gpu_ledger_start(struct gpu_ledger *ledger, uint64_t now_ns);
void gpu_ledger_tick(struct gpu_ledger *ledger, uint64_t now_ns);

uint32_t gpu_ledger_count_blocks(const struct gpu_ledger *ledger);

/* The level of thinning.h. At 0, every block is in the ledger. */
uint32_t gpu_ledger_downsampling(const struct gpu_ledger *ledger);
/* A rise drops blocks, and reweights the rest. Returns whether the level is the highest so far. */
bool gpu_ledger_set_downsampling(struct gpu_ledger *ledger, uint32_t level);

/* As ledger_register and ledger_retire. */
struct gpu_user *gpu_user_new(struct gpu_ledger *ledger, const char *label);
void gpu_user_retire(struct gpu_user *user, const char *successor);

struct live_allocs *gpu_user_blocks(const struct gpu_user *user);

/* For an audit. The block's own report may come before or after. NULL if it is thinned out. */
struct live_alloc *gpu_user_hold(struct gpu_user *user, struct gpu_report report, const struct stack *stack);

/* `allocated_ns` is 0 for a block that BPF has thinned out. */
void gpu_user_allocate(struct gpu_user *user, struct gpu_report report, const struct stack *stack);

/* `allocated_ns` is 0 for a block that is older than the probe, or thinned out. */
void gpu_user_free(struct gpu_user *user, struct gpu_report report, uint64_t freed_ns);

/* What is live now becomes VIEW_FAILURE. The count is set here. */
void gpu_user_fail(struct gpu_user *user, struct gpu_failure failure);

/* The GPUs' part of a snapshot, as of the last tick, and not yet judged. It borrows the host's job. */
struct snapshot *gpu_ledger_export(struct gpu_ledger *ledger, const struct snapshot *host, bool with_labels);

/* As those of the ledger. */
void gpu_ledger_start_interval(struct gpu_ledger *ledger);
void gpu_ledger_gc(struct gpu_ledger *ledger, struct stack_table *table, const struct stack *rare,
                   struct marks *marks);
