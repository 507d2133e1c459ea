/* The items of the built-in containers, and the memory that they are listed in. */
#pragma once

#include "python/dicts.h"
#include "scan/traverse.h"

void traverse_tuple(struct visitor *visitor, struct instance tuple);
void traverse_list(struct visitor *visitor, struct instance list);
void traverse_dict(struct visitor *visitor, struct instance dict);
void traverse_set(struct visitor *visitor, struct instance set);
void traverse_deque(struct visitor *visitor, struct instance deque);
void traverse_queue(struct visitor *visitor, struct instance queue);

/* With `has_names`, the keys name the values. */
void visit_entries(struct visitor *visitor, const struct entries *entries, bool has_names);

/* Every `stride` bytes. */
void visit_items(struct visitor *visitor, uint64_t start, uint64_t count, uint64_t stride);
