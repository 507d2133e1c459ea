/* Traverses the built-in containers. The functions follow the rules of scan/instance.h. */
#pragma once

#include "python/dicts.h"
#include "scan/instance.h"

/*
 * Each of these takes an instance of its own shape. It visits the items, and passes the memory in which the
 * container lists them to the visitor. traverse_dict() also takes an OrderedDict, and traverse_queue() takes
 * a queue.SimpleQueue.
 */
void traverse_tuple(struct visitor *visitor, struct instance tuple);
void traverse_list(struct visitor *visitor, struct instance list);
void traverse_dict(struct visitor *visitor, struct instance dict);
void traverse_set(struct visitor *visitor, struct instance set);
void traverse_deque(struct visitor *visitor, struct instance deque);
void traverse_queue(struct visitor *visitor, struct instance queue);

/* Indices for scan_field() of a list's fields. */
enum {
    LIST_LENGTH,
    LIST_ITEMS,
    LIST_CAPACITY
};

/* Returns the address of the word that holds a mutable container's length, or 0 for any other object. */
uint64_t length_address_of(const struct scan_context *scan, struct instance instance);

/*
 * Visits the values of a table, and its keys unless it is a split table, whose keys belong to a class. With
 * `has_names`, a key that is an identifier names its value in the path. The word at `guard_address` must be
 * one that changes when the table is freed.
 */
void visit_entries(struct visitor *visitor, const struct entries *entries, bool has_names,
                   uint64_t guard_address);

/* Visits `count` references, of which the first is at `start` and the others follow every `stride` bytes. */
void visit_items(struct visitor *visitor, uint64_t start, uint64_t count, uint64_t stride);
