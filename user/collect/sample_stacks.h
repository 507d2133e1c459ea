/*
 * Turns the stack ids in BPF's events into stacks. BPF sends each stack and each code object once, and refers
 * to it by id afterwards. This module owns all stacks that it returns; each lives until a sweep finds it
 * unmarked. The caller holds the collect lock.
 */
#pragma once

#include "collect/image_accounts.h"
#include "collect/linecache.h"
#include "collect/native/native_frame.h"
#include "probe/bpf_handle.h"

struct sample_stacks;

/* Never returns NULL. The first two arguments must outlive the result. */
struct sample_stacks *sample_stacks_new(struct bpf_handle *bpf, struct linecache *linecache,
                                        struct bpf_settings settings);
void sample_stacks_free(struct sample_stacks *stacks);

/* These create and free the accounts' symbolizer. */
void sample_stacks_open(struct sample_stacks *stacks, struct image_accounts *accounts);
void sample_stacks_close(struct image_accounts *accounts);

/* These apply an EVENT_STACK and an EVENT_CODE. */
void sample_stacks_learn(struct sample_stacks *stacks, struct image_accounts *accounts,
                         const struct stack_event *event);
void sample_stacks_learn_code(struct sample_stacks *stacks, struct image_accounts *accounts,
                              const struct code_event *event);

/* Returns a stack of one frame with this label. No sweep frees it. */
const struct stack *sample_stacks_label(struct sample_stacks *stacks, const char *label);

/* Returns the table of Python stacks. */
struct stack_table *sample_stacks_table(const struct sample_stacks *stacks);

/* Returns the stack "[stack lost]". */
const struct stack *sample_stacks_lost(const struct sample_stacks *stacks);

/*
 * Returns the stack with this id, or "[stack lost]" if it is unknown. Call it once for each sample: it counts
 * the samples whose stack is lost or has unreadable frames.
 */
const struct stack *sample_stacks_find(struct sample_stacks *stacks, uint64_t id);

/* Like sample_stacks_find(), and with --native it appends the native frames. `native` is NULL if the block
 * came without them. */
const struct stack *sample_stacks_of_block(struct sample_stacks *stacks, uint64_t id,
                                           const struct native_trace *native);

/* Sets the totals' counts of lost stacks and unreadable frames. */
void sample_stacks_count_losses(const struct sample_stacks *stacks, struct totals *totals);

/*
 * Frees the stacks that are not marked and were not sent since the last sweep, and makes BPF send every stack
 * and code object again. First call symbolizer_gc() on every symbolizer, and handle all events from before
 * the last sweep.
 */
void sample_stacks_sweep(struct sample_stacks *stacks, struct marks *marks);
/* Returns whether a stack table is filling up. */
bool sample_stacks_want_sweep(const struct sample_stacks *stacks);
