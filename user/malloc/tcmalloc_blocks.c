#include "malloc/tcmalloc_blocks.h"

#include <string.h>

#include "page_sampler.h"

#define TCMALLOC_PAGE_SHIFT 13
#define SPAN_BLOCKS_MAX 4096
#define LOCATION_MASK 3 /* the location is 0 for a span that is in use */

/* tcmalloc::Span, a run of pages. */
struct span_record {
    uint64_t first_page, pages, next, previous;
    uint64_t free_list;
    uint16_t used_blocks;
    uint8_t size_class; /* 0 for a span that is one large block */
    uint8_t location;
};

static struct range extent_of(const struct page_map *map, uint64_t entry)
{
    struct mem_reader *reader = map->reader;
    struct span_record span;
    if (entry % sizeof(uint64_t) || !mem_reader_is_anonymous(reader, entry) ||
        !mem_reader_read(reader, entry, &span, sizeof(span)) ||
        (span.first_page | span.pages) >= USER_ADDRESS_END >> TCMALLOC_PAGE_SHIFT)
        return (struct range){0};
    return (struct range){span.first_page << TCMALLOC_PAGE_SHIFT, (span.first_page + span.pages)
                                                                      << TCMALLOC_PAGE_SHIFT};
}

/* The table of sizes is computed when the process starts. It is recognized by its first classes. */
static bool find_classes(struct tcmalloc *tcmalloc)
{
    static const uint32_t first_classes[] = {0, 8, 16, 32, 48, 64, 80};
    struct mem_reader *reader = tcmalloc->map->reader;
    struct range rest = {tcmalloc->map->data.start & -(uint64_t)PAGE_BYTES, tcmalloc->map->data.end};
    for (; (rest.start = mem_reader_next_resident(reader, rest)) < rest.end; rest.start += PAGE_BYTES) {
        for (uint64_t at = rest.start; at < rest.start + PAGE_BYTES; at += sizeof(uint32_t)) {
            uint32_t found[G_N_ELEMENTS(first_classes)];
            if (mem_reader_read(reader, at, found, sizeof(found)) &&
                memcmp(found, first_classes, sizeof(found)) == 0)
                return mem_reader_read(reader, at, tcmalloc->class_bytes, sizeof(tcmalloc->class_bytes));
        }
    }
    return false;
}

struct tcmalloc *tcmalloc_find(struct mem_reader *reader, const GArray *libraries)
{
    static const struct page_map_format format = {TCMALLOC_PAGE_SHIFT, 18, extent_of};
    struct tcmalloc tcmalloc = {.map = page_map_find(reader, libraries, &format)};
    if (tcmalloc.map && find_classes(&tcmalloc))
        return g_memdup2(&tcmalloc, sizeof(tcmalloc));
    page_map_free(tcmalloc.map);
    return NULL;
}

void tcmalloc_free(struct tcmalloc *tcmalloc)
{
    if (tcmalloc)
        page_map_free(tcmalloc->map);
    g_free(tcmalloc);
}

struct span {
    uint64_t block_bytes, count; /* `count` is 0 if the record is inconsistent */
    uint64_t is_free[SPAN_BLOCKS_MAX / 64];
};

static bool is_free(const struct span *span, uint64_t index)
{
    return span->is_free[index / 64] >> index % 64 & 1;
}

/* A free span and a large block are both treated as a span of one block. */
static struct span read_span(const struct tcmalloc *tcmalloc, uint64_t entry, struct range extent)
{
    struct mem_reader *reader = tcmalloc->map->reader;
    struct span_record record;
    if (!mem_reader_read(reader, entry, &record, sizeof(record)))
        return (struct span){0};
    if (record.location & LOCATION_MASK || !record.size_class)
        return (struct span){extent.end - extent.start, 1, {(record.location & LOCATION_MASK) != 0}};
    struct span span = {.block_bytes = record.size_class < TCMALLOC_CLASSES_MAX
                                           ? tcmalloc->class_bytes[record.size_class]
                                           : 0};
    uint64_t count =
        span.block_bytes >= sizeof(uint64_t) ? (extent.end - extent.start) / span.block_bytes : 0;
    if (!count || count > SPAN_BLOCKS_MAX || record.used_blocks > count)
        return span;
    span.count = count;
    for (uint64_t block = record.free_list, i;
         (i = (block - extent.start) / span.block_bytes) < count && !is_free(&span, i);
         block = mem_reader_word(reader, block))
        span.is_free[i / 64] |= 1ULL << i % 64;
    return span;
}

static void visit_span(const void *tcmalloc, struct block_visitor *visitor, uint64_t entry,
                       struct range extent)
{
    struct span span = read_span(tcmalloc, entry, extent);
    visitor->failures += !span.count;
    for (uint64_t i = 0; i < span.count; i++) {
        uint64_t start = extent.start + i * span.block_bytes;
        visit_block(visitor, (struct range){start, start + span.block_bytes}, is_free(&span, i));
    }
}

void tcmalloc_visit_blocks(const struct tcmalloc *tcmalloc, struct block_visitor *visitor)
{
    page_map_visit(tcmalloc->map, visitor, tcmalloc, visit_span);
}

struct range tcmalloc_block_at(const struct tcmalloc *tcmalloc, uint64_t address)
{
    struct range extent;
    uint64_t entry = page_map_entry(tcmalloc->map, address, &extent);
    if (!entry)
        return (struct range){0};
    struct span span = read_span(tcmalloc, entry, extent);
    uint64_t offset = address - extent.start;
    bool is_block = span.count && offset % span.block_bytes == 0 && offset / span.block_bytes < span.count &&
                    !is_free(&span, offset / span.block_bytes);
    return is_block ? (struct range){address, address + span.block_bytes} : (struct range){0};
}
