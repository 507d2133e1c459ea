/*
 * Maps each stack id that BPF has sent to its stack. A program that compiles code over and over brings new
 * ids without end, so the ids are kept in two generations. The older one is dropped when the newer one fills,
 * and at each garbage collection. The table is not thread-safe.
 */
#pragma once

#include "profile/stacks.h"

struct known_stack {
    uint64_t id;
    const struct stack *stack; /* NULL if the stack table was full */
    bool has_gaps;             /* it has an unreadable frame */
};

struct stack_ids;

/* Never returns NULL. A generation holds up to `generation_size` ids. */
struct stack_ids *stack_ids_new(uint32_t generation_size);
void stack_ids_free(struct stack_ids *ids);
DEFINE_SCOPED(stack_ids)

/* Returns whether a new generation began. The caller must then make BPF start over with new ids, so that an
 * id in use is never dropped. */
bool stack_ids_add(struct stack_ids *ids, struct known_stack known);

/* Returns NULL if the id is unknown. The result is valid until the next call that changes the table. */
const struct known_stack *stack_ids_find(const struct stack_ids *ids, uint64_t id);

/* Begins a new generation, and marks the stacks of the generation that is kept. */
void stack_ids_gc(struct stack_ids *ids, struct marks *marks);
