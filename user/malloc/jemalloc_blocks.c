#include "malloc/jemalloc_blocks.h"

/* A slab has at most one block for each 8 bytes of a page. */
#define SLAB_BLOCKS_MAX (KERNEL_PAGE_BYTES_MAX / 8)
/* An entry of the map has the size class in its top bits, then the record's address, and flags at the bottom.
 */
#define ENTRY_CLASS_SHIFT 48
#define ENTRY_RECORD_MASK ((1ULL << ENTRY_CLASS_SHIFT) - 64)
#define ENTRY_IS_SLAB 1
#define ENTRY_STATE_MASK 0x1c /* from 5.3; it is 0 for an extent that is in use */
/* Higher classes are larger than the address space. A free extent has the class after the last. */
#define SIZE_CLASSES 168
/* Where `bits` has the number of free blocks: in 5.3, and in 5.0 to 5.2. */
#define FREE_COUNT_SHIFT 28
#define OLD_FREE_COUNT_SHIFT 26

/* edata_t, which was extent_t before 5.3. */
struct extent_record {
    uint64_t bits, address, bytes, links[5];
    uint64_t is_free[SLAB_BLOCKS_MAX / 64]; /* a bit for each block of a slab */
};

static struct range extent_of(const struct page_map *map, uint64_t entry)
{
    struct mem_reader *reader = map->reader;
    uint64_t page_bytes = 1ULL << map->format->page_shift;
    uint64_t record = entry & ENTRY_RECORD_MASK;
    if (!mem_reader_is_anonymous(reader, record))
        return (struct range){0};
    uint64_t start = mem_reader_word(reader, record + offsetof(struct extent_record, address)),
             bytes = mem_reader_word(reader, record + offsetof(struct extent_record, bytes));
    return (struct range){start & -page_bytes, (start & -page_bytes) + (bytes & -page_bytes)};
}

struct page_map *jemalloc_find(struct mem_reader *reader, const GArray *libraries)
{
    /* A build must have pages as large as the kernel's, so one that is to run anywhere has the largest. */
    static const struct page_map_format formats[] = {
        {16, 16, extent_of}, {14, 17, extent_of}, {12, 18, extent_of}};
    struct page_map *map = NULL;
    for (size_t i = 0; i < G_N_ELEMENTS(formats) && !map; i++) {
        if (1U << formats[i].page_shift <= KERNEL_PAGE_BYTES_MAX)
            map = page_map_find(reader, libraries, &formats[i]);
    }
    return map;
}

/* The classes are 8, 16, 32, 48 and 64 bytes, and then four to each doubling. */
static uint64_t bytes_of_class(unsigned size_class)
{
    if (size_class < 5)
        return size_class ? 16 * size_class : 8;
    return (16ULL << (size_class - 5) / 4) * (5 + (size_class - 5) % 4);
}

/* The blocks of an extent. A large block is treated as a slab of one. */
struct slab {
    uint64_t first, block_bytes, count; /* `count` is 0 if the record is inconsistent */
    struct extent_record record;
};

static struct slab read_slab(const struct page_map *map, uint64_t entry, struct range extent)
{
    uint64_t page_bytes = 1ULL << map->format->page_shift, blocks_max = page_bytes / 8,
             count_mask = 2 * blocks_max - 1;
    unsigned size_class = entry >> ENTRY_CLASS_SHIFT;
    struct slab slab = {extent.start, .block_bytes = bytes_of_class(size_class)};
    uint64_t bytes = extent.end - extent.start;
    if (!mem_reader_read(map->reader, entry & ENTRY_RECORD_MASK, &slab.record,
                         offsetof(struct extent_record, is_free) + blocks_max / 8))
        return slab;
    if (!(entry & ENTRY_IS_SLAB)) {
        /* A large block has one spare page, and starts at a random offset into the first. */
        slab.first = slab.record.address;
        slab.count = size_class && bytes > bytes_of_class(size_class - 1) &&
                     bytes <= slab.block_bytes + page_bytes && slab.first - extent.start < page_bytes;
        slab.block_bytes = MIN(slab.block_bytes, extent.end - slab.first);
        slab.record.is_free[0] = 0;
        return slab;
    }
    uint64_t count = bytes / slab.block_bytes, free_count = 0;
    for (uint64_t i = 0; i < MIN(count, blocks_max); i += 64)
        free_count += __builtin_popcountll(slab.record.is_free[i / 64] << (64 - MIN(count - i, 64)));
    bool is_valid = bytes % slab.block_bytes == 0 && count <= blocks_max &&
                    (free_count == (slab.record.bits >> FREE_COUNT_SHIFT & count_mask) ||
                     free_count == (slab.record.bits >> OLD_FREE_COUNT_SHIFT & count_mask));
    slab.count = is_valid ? count : 0;
    return slab;
}

static bool is_free_extent(uint64_t entry)
{
    return entry >> ENTRY_CLASS_SHIFT >= SIZE_CLASSES || entry & ENTRY_STATE_MASK;
}

static bool is_free(const struct slab *slab, uint64_t index)
{
    return slab->record.is_free[index / 64] >> index % 64 & 1;
}

static void visit_extent(const void *map, struct block_visitor *visitor, uint64_t entry, struct range extent)
{
    if (is_free_extent(entry)) {
        visit_block(visitor, extent, true);
        return;
    }
    struct slab slab = read_slab(map, entry, extent);
    visitor->failures += !slab.count;
    for (uint64_t i = 0; i < slab.count; i++) {
        uint64_t start = slab.first + i * slab.block_bytes;
        visit_block(visitor, (struct range){start, start + slab.block_bytes}, is_free(&slab, i));
    }
}

void jemalloc_visit_blocks(const struct page_map *map, struct block_visitor *visitor)
{
    page_map_visit(map, visitor, map, visit_extent);
}

struct range jemalloc_block_at(const struct page_map *map, uint64_t address)
{
    struct range extent;
    uint64_t entry = page_map_entry(map, address, &extent);
    if (!entry || is_free_extent(entry))
        return (struct range){0};
    struct slab slab = read_slab(map, entry, extent);
    uint64_t offset = address - slab.first;
    bool is_block = slab.count && offset % slab.block_bytes == 0 && offset / slab.block_bytes < slab.count &&
                    !is_free(&slab, offset / slab.block_bytes);
    return is_block ? (struct range){address, address + slab.block_bytes} : (struct range){0};
}
