/* Puts the native frames of a copied stack beneath the Python line that called them. */
#pragma once

#include "collect/native/code_map.h"
#include "probe/image.h"

struct unwinder;

/* Borrows the table of Python stacks. Native ones have their own, so they can never crowd those out. */
struct unwinder *unwinder_new(struct stack_table *python_stacks);
/* After all of its maps, and all that holds its stacks. */
void unwinder_free(struct unwinder *unwinder);

struct code_map *unwinder_map(struct unwinder *unwinder, const struct process *process,
                              const volatile uint32_t *unloads);

/* `event` is NULL if the stack was not copied. That, and a stack that ends early, get a frame that says so.
 */
const struct stack *unwinder_extend(struct unwinder *unwinder, const struct stack *python,
                                    const struct native_event *event, const struct image *image,
                                    struct code_map *map);

/* As those of a stack table, for its own. */
void unwinder_sweep(struct unwinder *unwinder, struct marks *marks);
bool unwinder_wants_sweep(const struct unwinder *unwinder);
