#include "ledger/fills.h"

#include <assert.h>

/* When the set is full, new pages get the stack of a neighbouring fill in their mapping. */
#define FILLS_MAX 16384

struct fills {
    GArray *by_address;       /* of struct fill, sorted; no two overlap */
    struct fill newest_guess; /* its time is 0 if there is none */
};

struct fills *fills_new(void)
{
    struct fills fills = {.by_address = g_array_new(FALSE, FALSE, sizeof(struct fill))};
    return g_memdup2(&fills, sizeof(fills));
}

void fills_free(struct fills *fills)
{
    if (fills)
        g_array_unref(fills->by_address);
    g_free(fills);
}

/* Returns NULL if the index is out of range. */
static struct fill *fill_at(const struct fills *fills, guint index)
{
    return index < fills->by_address->len ? &g_array_index(fills->by_address, struct fill, index) : NULL;
}

/* Returns the index of the first fill that ends after the address, or the number of fills if none does. */
static guint first_ending_after(const struct fills *fills, uint64_t address)
{
    guint low = 0, high = fills->by_address->len;
    while (low < high) {
        guint middle = low + (high - low) / 2;
        if (fill_at(fills, middle)->range.end > address)
            high = middle;
        else
            low = middle + 1;
    }
    return low;
}

void fills_add(struct fills *fills, struct fill fill)
{
    if (fill.is_guess)
        fills->newest_guess = fill;
    struct range remaining = fill.range;
    for (guint i = first_ending_after(fills, remaining.start); remaining.start < remaining.end; i++) {
        struct fill *next = fill_at(fills, i);
        if (next && next->range.start <= remaining.start) {
            next->time_ns = next->stack == fill.stack ? fill.time_ns : next->time_ns;
            remaining.start = next->range.end;
        } else if (fills->by_address->len < FILLS_MAX) {
            fill.range =
                (struct range){remaining.start, next ? MIN(next->range.start, remaining.end) : remaining.end};
            assert(fill.range.start < fill.range.end);
            g_array_insert_val(fills->by_address, i, fill);
            remaining.start = fill.range.end;
        } else {
            return;
        }
    }
}

void fills_remove(struct fills *fills, struct range range)
{
    guint i = first_ending_after(fills, range.start);
    for (struct fill *fill; (fill = fill_at(fills, i)) && range_overlap(fill->range, range);) {
        struct fill below = *fill, above = *fill;
        below.range.end = range.start;
        above.range.start = range.end;
        g_array_remove_index(fills->by_address, i);
        if (below.range.start < below.range.end)
            g_array_insert_vals(fills->by_address, i++, &below, 1);
        if (above.range.start < above.range.end)
            g_array_insert_val(fills->by_address, i, above);
    }
}

void fills_copy(struct fills *fills, struct range from, uint64_t to, uint64_t time_ns)
{
    uint64_t distance = to - from.start;
    for (const struct fill *fill; (fill = fill_at(fills, first_ending_after(fills, from.start))) &&
                                  range_overlap(fill->range, from);) {
        struct range part = {MAX(fill->range.start, from.start), MIN(fill->range.end, from.end)};
        fills_add(fills,
                  (struct fill){
                      {part.start + distance, part.end + distance}, fill->stack, time_ns, fill->is_guess});
        from.start = part.end;
    }
}

void fills_expire(struct fills *fills, uint64_t time_ns)
{
    guint kept = 0;
    for (guint i = 0; i < fills->by_address->len; i++) {
        if (fill_at(fills, i)->time_ns >= time_ns)
            *fill_at(fills, kept++) = *fill_at(fills, i);
    }
    g_array_set_size(fills->by_address, kept);
    if (fills->newest_guess.time_ns < time_ns)
        fills->newest_guess = (struct fill){0};
}

const struct fill *fills_find(const struct fills *fills, uint64_t address)
{
    return ranges_find(fills->by_address, address);
}

/*
 * A neighbour is a good guess because not every call is reported. Before Linux 6.2 the kernel updates the
 * resident size in steps of 64 pages, so most small calls do not trigger the rss_stat tracepoint.
 */
const struct fill *fills_guess(const struct fills *fills, uint64_t address, struct range mapping)
{
    guint above = first_ending_after(fills, address);
    const struct fill *neighbours[] = {fill_at(fills, above), fill_at(fills, above - 1)};
    if (fills->newest_guess.time_ns)
        return &fills->newest_guess;
    for (size_t i = 0; i < G_N_ELEMENTS(neighbours); i++) {
        if (neighbours[i] && range_overlap(neighbours[i]->range, mapping))
            return neighbours[i];
    }
    return NULL;
}

void fills_mark(const struct fills *fills, struct marks *marks)
{
    for (guint i = 0; i < fills->by_address->len; i++)
        mark_stack(marks, fill_at(fills, i)->stack);
    mark_stack(marks, fills->newest_guess.stack);
}
