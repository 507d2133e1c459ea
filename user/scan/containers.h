/* The items of the built-in containers, and the memory that they are listed in. */
#pragma once

#include "python/dicts.h"
#include "scan/traverse.h"

void explore_tuple(struct visitor *visitor, struct instance tuple);
void explore_list(struct visitor *visitor, struct instance list);
void explore_dict(struct visitor *visitor, struct instance dict);
void explore_set(struct visitor *visitor, struct instance set);
void explore_deque(struct visitor *visitor, struct instance deque);
void explore_queue(struct visitor *visitor, struct instance queue);

/* With `has_names`, the keys name the values. */
void visit_entries(struct visitor *visitor, const struct entries *entries, bool has_names);

/* Every `stride` bytes. */
void visit_items(struct visitor *visitor, uint64_t start, uint64_t count, uint64_t stride);
