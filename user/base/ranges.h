/*
 * Address ranges, and sets of addresses. A range set is a GArray of struct range that is sorted by address,
 * and in which no range is empty or overlaps or touches another.
 *
 * A set is not thread-safe: while one thread changes it, no other may use it.
 */
#pragma once

#include <stdint.h>

#include <glib.h>

/* The addresses from `start` up to, but not including, `end`. */
struct range {
    uint64_t start, end;
};

/* Returns how many bytes are in both ranges. */
static inline uint64_t range_overlap(struct range a, struct range b)
{
    uint64_t start = MAX(a.start, b.start), end = MIN(a.end, b.end);
    return end > start ? end - start : 0;
}

/* Returns an empty set. The caller frees it with g_array_unref(). */
GArray *ranges_new(void);

/* Adds the addresses of `range` to the set, or removes them. An empty or reversed range changes nothing. */
void ranges_add(GArray *ranges, struct range range);
void ranges_remove(GArray *ranges, struct range range);

/* Turns an array of ranges that was filled in any order into a set, by sorting and merging them. */
void ranges_normalize(GArray *ranges);

/* Returns how many bytes of `range` are in the set. */
uint64_t ranges_overlap(const GArray *ranges, struct range range);

/*
 * Returns the element that contains `address`, or NULL. The elements may be any struct whose first member is
 * a struct range. They must be sorted by address and must not overlap. The result points into the array.
 */
const void *ranges_find(const GArray *elements, uint64_t address);
