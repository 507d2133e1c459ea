#include "malloc/glibc_blocks.h"

#include "malloc/glibc_layout.h"
#include "page_sampler.h"

#define HEADER_BYTES offsetof(struct glibc_chunk, links)

struct tour {
    struct mem_reader *reader;
    block_visitor *visit;
    void *context;
    bool has_fast_bins, is_over;
    unsigned ways_lost;
};

static uint64_t size_word(const struct tour *tour, uint64_t chunk)
{
    return mem_reader_word(tour->reader, chunk + offsetof(struct glibc_chunk, size));
}

/* A block runs on into the first word of the next chunk. */
static void visit_chunk(struct tour *tour, uint64_t chunk, uint64_t bytes)
{
    tour->is_over =
        !tour->visit(tour->context, (struct range){chunk + HEADER_BYTES, chunk + bytes + sizeof(bytes)});
}

static void tour_heap(struct tour *tour, struct range heap)
{
    for (uint64_t chunk = heap.start; !tour->is_over;) {
        uint64_t bytes = size_word(tour, chunk) & ~CHUNK_FLAGS_MASK;
        if (bytes < HEADER_BYTES || bytes % CHUNK_ALIGNMENT) {
            tour->ways_lost += chunk + sizeof(struct glibc_chunk) < heap.end;
            return;
        }
        /* The top chunk, which may have moved meanwhile. */
        if (bytes >= heap.end - chunk)
            return;
        if (size_word(tour, chunk + bytes) & CHUNK_PREVIOUS_IS_IN_USE)
            visit_chunk(tour, chunk, bytes);
        chunk += bytes;
    }
}

/* Threads' heaps and chunks that have a mapping to themselves lie among other things. Returns where it ends.
 */
static uint64_t tour_from_page(struct tour *tour, uint64_t page, uint64_t end)
{
    union {
        struct heap_header heap;
        struct glibc_chunk chunk;
    } first;
    if (!mem_reader_peek(tour->reader, page, &first, sizeof(first)))
        return page + PAGE_BYTES;
    if (is_thread_heap(page, &first.heap)) {
        uint64_t start = page + first.heap.arena % THREAD_HEAP_BYTES;
        start += first.heap.previous ? 0 : head_bytes(tour->has_fast_bins) + sizeof(struct glibc_arena);
        tour_heap(tour,
                  (struct range){(start + CHUNK_ALIGNMENT - 1) & -CHUNK_ALIGNMENT, page + first.heap.size});
        return page + THREAD_HEAP_BYTES;
    }
    /* From glibc 2.43, the size of a mapped chunk leaves out a header's worth at the end of its mapping. */
    uint64_t bytes = first.chunk.size - CHUNK_IS_MAPPED;
    uint64_t mapped_bytes = bytes % PAGE_BYTES ? bytes + HEADER_BYTES : bytes;
    if (first.chunk.previous_size & ~MAPPED_WITH_HUGE_PAGES || !mapped_bytes || mapped_bytes % PAGE_BYTES ||
        mapped_bytes > end - page)
        return page + PAGE_BYTES;
    visit_chunk(tour, page, bytes);
    return page + mapped_bytes;
}

unsigned glibc_visit_blocks(struct mem_reader *reader, struct main_arena main_arena, block_visitor *visit,
                            void *context)
{
    struct tour tour = {reader, visit, context, .has_fast_bins = main_arena.has_fast_bins};
    g_autoptr(GArray) heaps = mem_reader_ranges(reader, MEMORY_BREAK),
                      others = mem_reader_ranges(reader, MEMORY_ANONYMOUS);
    for (guint i = 0; i < heaps->len; i++)
        tour_heap(&tour, g_array_index(heaps, struct range, i));
    for (guint i = 0; i < others->len; i++) {
        struct range rest = g_array_index(others, struct range, i);
        while (!tour.is_over && (rest.start = mem_reader_next_resident(reader, rest)) < rest.end)
            rest.start = tour_from_page(&tour, rest.start, rest.end);
    }
    return tour.ways_lost;
}
