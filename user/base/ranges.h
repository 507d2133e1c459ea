/* A set of addresses, as a GArray of struct range: in order, and none touching another. */
#pragma once

#include <stdint.h>

#include <glib.h>

struct range {
    uint64_t start, end;
};

static inline uint64_t range_overlap(struct range a, struct range b)
{
    uint64_t start = MAX(a.start, b.start), end = MIN(a.end, b.end);
    return end > start ? end - start : 0;
}

GArray *ranges_new(void);
void ranges_add(GArray *ranges, struct range range);
void ranges_remove(GArray *ranges, struct range range);

/* Makes a set of an array that was filled in any order. */
void ranges_normalize(GArray *ranges);

/* How much of `range` is in the set. */
uint64_t ranges_overlap(const GArray *ranges, struct range range);

/* The element that has the address, or NULL. Each starts with its range; they are in order, and apart. */
const void *ranges_find(const GArray *elements, uint64_t address);
