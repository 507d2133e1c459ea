/*
 * The stack behind each id that BPF has sent. Code that is compiled over and over brings new ids without end,
 * so they are kept in two generations, and the older is dropped when the newer fills, or at a tidying.
 */
#pragma once

#include "profile/stacks.h"

struct known_stack {
    uint64_t id;
    const struct stack *stack; /* NULL if the stack table was full */
    bool has_gaps;
};

struct stack_ids;

struct stack_ids *stack_ids_new(uint32_t generation_size);
void stack_ids_free(struct stack_ids *ids);
DEFINE_SCOPED(stack_ids)

/* Returns whether a new generation began. BPF must then renew its ids, so that none in use is ever dropped.
 */
bool stack_ids_add(struct stack_ids *ids, struct known_stack known);

/* NULL if the id's stack was never received. */
const struct known_stack *stack_ids_find(const struct stack_ids *ids, uint64_t id);

/* Begins a new generation, and marks the stacks of the one before. */
void stack_ids_gc(struct stack_ids *ids, struct marks *marks);
