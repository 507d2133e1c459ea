/* From the ids in BPF's events to stacks. It keeps the stacks, for as long as something marks them. */
#pragma once

#include "collect/image_accounts.h"
#include "collect/linecache.h"
#include "probe/bpf_handle.h"

struct sample_stacks;

/* Borrows the kernel and the sources. */
struct sample_stacks *sample_stacks_new(struct bpf_handle *bpf, struct linecache *linecache,
                                        struct bpf_settings settings);
void sample_stacks_free(struct sample_stacks *stacks);

/* These set and clear the books' `symbolizer` and `code`. */
void sample_stacks_open(struct sample_stacks *stacks, struct image_accounts *accounts);
void sample_stacks_close(struct image_accounts *accounts);

void sample_stacks_learn(struct sample_stacks *stacks, struct image_accounts *accounts,
                         const struct stack_event *event);
void sample_stacks_learn_code(struct sample_stacks *stacks, struct image_accounts *accounts,
                              const struct code_event *event);

/* It is never swept. */
const struct stack *sample_stacks_label(struct sample_stacks *stacks, const char *label);

struct stack_table *sample_stacks_table(const struct sample_stacks *stacks);

/* The stack of what has lost its own. */
const struct stack *sample_stacks_lost(const struct sample_stacks *stacks);

/* Never NULL. Each call counts as one sample, should the stack be lost or have gaps. */
const struct stack *sample_stacks_find(struct sample_stacks *stacks, uint64_t id);

/* The same, and with --native its native frames. `native` is NULL if the block came without those. */
const struct stack *sample_stacks_of_block(struct sample_stacks *stacks,
                                           const struct image_accounts *accounts, uint64_t id,
                                           const struct native_event *native);

void sample_stacks_count_losses(const struct sample_stacks *stacks, struct totals *totals);

/*
 * Has BPF send each stack and code object anew, and drops what is neither marked nor sent since the last
 * sweep. Every symbolizer must have been tidied, and all events from before that sweep handled.
 */
void sample_stacks_sweep(struct sample_stacks *stacks, struct marks *marks);
bool sample_stacks_want_sweep(const struct sample_stacks *stacks);
