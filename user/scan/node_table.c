#include "scan/node_table.h"

#include <assert.h>
#include <string.h>

/* The nodes of each 16 KiB of the address space, the size of a pool, are one sorted array. */
#define REGION_BITS 14
/* What a region costs besides its nodes: its header, malloc's header, and its entries in the two indexes. */
#define REGION_OVERHEAD_BYTES 72
#define POSITIONS_CACHED 256

static_assert(sizeof(struct node) == sizeof(uint64_t), "a node is one word");

struct region {
    uint64_t number; /* its address, shifted by REGION_BITS */
    uint16_t count, capacity, last_place;
    struct node nodes[];
};

struct node_table {
    GPtrArray *regions;
    GHashTable *positions; /* each region's index in `regions`, plus one, by its number */
    /* A direct-mapped cache of `positions`, which also remembers that a region does not exist. */
    struct cached_position {
        uint64_t number_plus_one;
        guint position;
    } cached[POSITIONS_CACHED];
    uint64_t bytes;
};

struct node_table *node_table_new(void)
{
    struct node_table table = {g_ptr_array_new_with_free_func(g_free),
                               .positions = g_hash_table_new(NULL, NULL)};
    return g_memdup2(&table, sizeof(table));
}

void node_table_free(struct node_table *table)
{
    if (!table)
        return;
    g_hash_table_unref(table->positions);
    g_ptr_array_unref(table->regions);
    g_free(table);
}

/* Returns the key's word within its region, doubled, plus its lowest bit. */
static unsigned place_of(uint64_t key)
{
    return key % (1U << REGION_BITS) / 8 * 2 + key % 2;
}

static struct cached_position *position_of(struct node_table *table, uint64_t key)
{
    uint64_t number = key >> REGION_BITS;
    struct cached_position *cached = &table->cached[number % POSITIONS_CACHED];
    if (cached->number_plus_one != number + 1)
        *cached = (struct cached_position){
            number + 1, GPOINTER_TO_UINT(g_hash_table_lookup(table->positions, GSIZE_TO_POINTER(number)))};
    return cached;
}

static struct region *region_of(struct node_table *table, uint64_t key)
{
    guint position = position_of(table, key)->position;
    return position ? table->regions->pdata[position - 1] : NULL;
}

/*
 * Returns the index of the first node whose place is not lower than `place`. A pool's blocks are evenly
 * spaced, so the search starts where that would put the node, and takes ever longer steps from there.
 */
static uint32_t lower_bound(const struct region *region, unsigned place)
{
    const struct node *nodes = region->nodes;
    uint32_t count = region->count;
    if (!count || region->last_place < place)
        return count;
    uint32_t low = (count - 1) * place / MAX(region->last_place, 1), high = low;
    for (uint32_t step = 1; low && nodes[low - 1].place >= place; step *= 2)
        high = low - 1, low -= MIN(step, low);
    for (uint32_t step = 1; nodes[high].place < place; step *= 2)
        low = high + 1, high = MIN(high + step, count - 1);
    while (low < high) {
        uint32_t middle = (low + high) / 2;
        if (nodes[middle].place < place)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

struct node *node_table_find(struct node_table *table, uint64_t key)
{
    struct region *region = key % 8 <= 1 ? region_of(table, key) : NULL;
    uint32_t index = region ? lower_bound(region, place_of(key)) : 0;
    return region && index < region->count && region->nodes[index].place == place_of(key)
               ? &region->nodes[index]
               : NULL;
}

bool node_table_has_any(struct node_table *table, struct range range)
{
    for (uint64_t key = range.start & ~7ULL; key < range.end; key = (key | ((1U << REGION_BITS) - 1)) + 1) {
        const struct region *region = region_of(table, key);
        uint32_t index = region ? lower_bound(region, place_of(key)) : 0;
        if (region && index < region->count)
            return (region->number << REGION_BITS) + region->nodes[index].place / 2 * 8ULL < range.end;
    }
    return false;
}

struct node *node_table_add(struct node_table *table, uint64_t key)
{
    assert(key % 8 <= 1);
    struct region *region = region_of(table, key);
    struct cached_position *cached = position_of(table, key);
    if (!region) {
        region = g_memdup2(&(struct region){.number = key >> REGION_BITS}, sizeof(*region));
        g_ptr_array_add(table->regions, region);
        cached->position = table->regions->len;
        g_hash_table_insert(table->positions, GSIZE_TO_POINTER(region->number),
                            GUINT_TO_POINTER(cached->position));
        table->bytes += REGION_OVERHEAD_BYTES;
    }
    if (region->count == region->capacity) {
        uint32_t more = region->capacity < 32 ? region->capacity + 1 : region->capacity / 16 + 8;
        region->capacity += more;
        region = g_realloc(region, sizeof(*region) + region->capacity * sizeof(struct node));
        table->regions->pdata[cached->position - 1] = region;
        table->bytes += more * sizeof(struct node);
    }
    uint32_t index = lower_bound(region, place_of(key));
    struct node *node = &region->nodes[index];
    memmove(node + 1, node, (region->count++ - index) * sizeof(*node));
    *node = (struct node){.place = place_of(key)};
    region->last_place = MAX(region->last_place, place_of(key));
    return node;
}

uint64_t node_table_bytes(const struct node_table *table)
{
    return table->bytes;
}

struct node *node_table_next(const struct node_table *table, struct node_cursor *cursor)
{
    for (; cursor->region < table->regions->len; cursor->region++, cursor->index = 0) {
        struct region *region = table->regions->pdata[cursor->region];
        if (cursor->index < region->count) {
            struct node *node = &region->nodes[cursor->index++];
            cursor->key = region->number << REGION_BITS | (uint64_t)node->place / 2 * 8 | node->place % 2;
            return node;
        }
    }
    return NULL;
}
