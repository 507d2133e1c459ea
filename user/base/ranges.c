#include "base/ranges.h"

#define RANGE(ranges, i) g_array_index(ranges, struct range, i)

GArray *ranges_new(void)
{
    return g_array_new(FALSE, FALSE, sizeof(struct range));
}

/* Returns the index of the first range whose end is at or after `address`, or the length of the set. */
static guint first_ending_from(const GArray *ranges, uint64_t address)
{
    guint low = 0, high = ranges->len;
    while (low < high) {
        guint middle = low + (high - low) / 2;
        if (RANGE(ranges, middle).end < address)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

/*
 * Removes every range that overlaps or touches `hull`, and widens `hull` to cover them. Returns the index at
 * which `hull` belongs.
 */
static guint remove_touching(GArray *ranges, struct range *hull)
{
    guint first = first_ending_from(ranges, hull->start), after = first;
    while (after < ranges->len && RANGE(ranges, after).start <= hull->end)
        after++;
    if (after > first) {
        *hull = (struct range){MIN(hull->start, RANGE(ranges, first).start),
                               MAX(hull->end, RANGE(ranges, after - 1).end)};
        g_array_remove_range(ranges, first, after - first);
    }
    return first;
}

void ranges_add(GArray *ranges, struct range range)
{
    if (range.start >= range.end)
        return;
    guint at = remove_touching(ranges, &range);
    g_array_insert_val(ranges, at, range);
}

void ranges_remove(GArray *ranges, struct range range)
{
    if (range.start >= range.end)
        return;
    struct range hull = range;
    remove_touching(ranges, &hull);
    ranges_add(ranges, (struct range){hull.start, range.start});
    ranges_add(ranges, (struct range){range.end, hull.end});
}

static int compare_starts(gconstpointer left, gconstpointer right)
{
    const struct range *a = left, *b = right;
    return (a->start > b->start) - (a->start < b->start);
}

void ranges_normalize(GArray *ranges)
{
    g_array_sort(ranges, compare_starts);
    guint count = 0;
    for (guint i = 0; i < ranges->len; i++) {
        struct range next = RANGE(ranges, i);
        if (count && next.start <= RANGE(ranges, count - 1).end)
            RANGE(ranges, count - 1).end = MAX(RANGE(ranges, count - 1).end, next.end);
        else if (next.start < next.end)
            RANGE(ranges, count++) = next;
    }
    g_array_set_size(ranges, count);
}

uint64_t ranges_overlap(const GArray *ranges, struct range range)
{
    uint64_t bytes = 0;
    for (guint i = first_ending_from(ranges, range.start);
         i < ranges->len && RANGE(ranges, i).start < range.end; i++)
        bytes += range_overlap(RANGE(ranges, i), range);
    return bytes;
}

static int compare_address_to_range(const void *address, const void *element)
{
    const struct range *range = element;
    return (*(const uint64_t *)address >= range->end) - (*(const uint64_t *)address < range->start);
}

const void *ranges_find(const GArray *elements, uint64_t address)
{
    guint element_bytes = g_array_get_element_size((GArray *)elements);
    return elements->len
               ? bsearch(&address, elements->data, elements->len, element_bytes, compare_address_to_range)
               : NULL;
}
