#include "malloc/page_map.h"

#include "elf/data_segments.h"
#include "page_sampler.h"

#define ENTRY_BYTES sizeof(uint64_t)
/* A root is nearly empty. The page at this distance after one of its entries stands for terabytes further up.
 */
#define EMPTY_PAGE_DISTANCE (16 << 10)
/* These limits bound the work that other large arrays cause. */
#define ENTRIES_TRIED_MAX 16
#define CANDIDATES_MAX 4096

struct leaf {
    struct range covered;
    uint64_t address;
};

static uint64_t leaf_bytes(const struct page_map *map)
{
    return ENTRY_BYTES << map->format->leaf_bits;
}

/* Returns the address of the first word of the range that is not 0, or the range's end. */
static uint64_t next_nonzero(struct mem_reader *reader, struct range range)
{
    for (uint64_t at = range.start; at < range.end; at += ENTRY_BYTES) {
        if (at % PAGE_BYTES == 0)
            at = mem_reader_next_resident(reader, (struct range){at, range.end});
        if (at < range.end && mem_reader_word(reader, at))
            return at;
    }
    return range.end;
}

static struct range checked_extent(const struct page_map *map, uint64_t entry)
{
    struct range extent = entry ? map->format->extent_of(map, entry) : (struct range){0};
    bool is_valid = extent.start < extent.end && extent.end <= USER_ADDRESS_END &&
                    mem_reader_is_anonymous(map->reader, extent.start);
    return is_valid ? extent : (struct range){0};
}

static void add_if_leaf(struct page_map *map, uint64_t address)
{
    uint64_t covered_bytes = 1ULL << (map->format->leaf_bits + map->format->page_shift);
    struct range rest = {address, address + leaf_bytes(map)};
    for (int tries = 0;
         tries < ENTRIES_TRIED_MAX && (rest.start = next_nonzero(map->reader, rest)) < rest.end;
         tries++, rest.start += ENTRY_BYTES) {
        struct range extent = checked_extent(map, mem_reader_word(map->reader, rest.start));
        if (extent.start &&
            extent.start % covered_bytes >> map->format->page_shift == (rest.start - address) / ENTRY_BYTES) {
            uint64_t start = extent.start & -covered_bytes;
            g_array_append_vals(map->leaves, &(struct leaf){{start, start + covered_bytes}, address}, 1);
            return;
        }
    }
}

static void search_library(struct page_map *map, struct range data)
{
    struct mem_reader *reader = map->reader;
    struct range rest = {data.start & -(uint64_t)PAGE_BYTES, MIN(data.end, USER_ADDRESS_END)};
    /* The root is in .bss, which starts in the last page of the file's mappings. */
    while (rest.start < rest.end && mem_reader_kind_of(reader, rest.start + PAGE_BYTES) == MEMORY_FILE)
        rest.start += PAGE_BYTES;
    if (rest.end < rest.start + leaf_bytes(map) / 2)
        return;
    guint known_leaves = map->leaves->len;
    for (int candidates = 0;
         candidates < CANDIDATES_MAX && (rest.start = next_nonzero(reader, rest)) < rest.end;
         rest.start += ENTRY_BYTES) {
        uint64_t word = mem_reader_word(reader, rest.start);
        uint64_t later = (rest.start & -(uint64_t)PAGE_BYTES) + EMPTY_PAGE_DISTANCE;
        if (word % ENTRY_BYTES || !mem_reader_is_anonymous(reader, word) ||
            !mem_reader_is_anonymous(reader, word + leaf_bytes(map) - 1) ||
            next_nonzero(reader, (struct range){later, later + PAGE_BYTES}) < later + PAGE_BYTES)
            continue;
        add_if_leaf(map, word);
        candidates++;
    }
    map->data = map->leaves->len > known_leaves ? data : map->data;
}

static int lower_first(gconstpointer left, gconstpointer right)
{
    const struct leaf *a = left, *b = right;
    if (a->covered.start != b->covered.start)
        return a->covered.start < b->covered.start ? -1 : 1;
    return (a->address > b->address) - (a->address < b->address);
}

struct page_map *page_map_find(struct mem_reader *reader, const GArray *libraries,
                               const struct page_map_format *format)
{
    struct page_map map = {reader, format, .leaves = g_array_new(FALSE, FALSE, sizeof(struct leaf))};
    for (guint i = 0; i < libraries->len; i++)
        search_library(&map, g_array_index(libraries, struct data_segment, i).data);
    g_array_sort(map.leaves, lower_first);
    for (guint i = map.leaves->len; i-- > 1;) {
        if (lower_first(&g_array_index(map.leaves, struct leaf, i),
                        &g_array_index(map.leaves, struct leaf, i - 1)) == 0)
            g_array_remove_index(map.leaves, i);
    }
    if (map.leaves->len)
        return g_memdup2(&map, sizeof(map));
    g_array_unref(map.leaves);
    return NULL;
}

void page_map_free(struct page_map *map)
{
    if (map)
        g_array_unref(map->leaves);
    g_free(map);
}

uint64_t page_map_entry(const struct page_map *map, uint64_t address, struct range *extent)
{
    const struct leaf *first = (const struct leaf *)map->leaves->data,
                      *leaf = ranges_find(map->leaves, address);
    if (!leaf)
        return 0;
    /* Two libraries can each have a copy of the allocator, with leaves for the same addresses. */
    while (leaf > first && leaf[-1].covered.start == leaf->covered.start)
        leaf--;
    for (; leaf < first + map->leaves->len && leaf->covered.start <= address; leaf++) {
        uint64_t index = (address - leaf->covered.start) >> map->format->page_shift;
        uint64_t entry = mem_reader_word(map->reader, leaf->address + index * ENTRY_BYTES);
        *extent = checked_extent(map, entry);
        if (address >= extent->start && address < extent->end)
            return entry;
    }
    return 0;
}

void page_map_visit(const struct page_map *map, struct block_visitor *visitor, const void *context,
                    void (*visit)(const void *context, struct block_visitor *visitor, uint64_t entry,
                                  struct range extent))
{
    unsigned shift = map->format->page_shift;
    for (guint i = 0; i < map->leaves->len; i++) {
        struct leaf leaf = g_array_index(map->leaves, struct leaf, i);
        struct range rest = {leaf.address, leaf.address + leaf_bytes(map)};
        while (!visitor->is_stopped && (rest.start = next_nonzero(map->reader, rest)) < rest.end) {
            uint64_t entry = mem_reader_word(map->reader, rest.start);
            uint64_t page = leaf.covered.start + ((rest.start - leaf.address) / ENTRY_BYTES << shift);
            struct range extent = checked_extent(map, entry);
            bool is_first_page = extent.start == page && extent.end > page;
            if (is_first_page)
                visit(context, visitor, entry, extent);
            rest.start += ENTRY_BYTES * (is_first_page ? MAX((extent.end - page) >> shift, 1) : 1);
        }
    }
}
