#include "malloc/glibc_blocks.h"

#include "malloc/glibc_layout.h"
#include "page_sampler.h"

#define HEADER_BYTES offsetof(struct glibc_chunk, links)

struct block_walk {
    struct mem_reader *reader;
    block_visitor *visit;
    void *context;
    bool has_fast_bins, is_stopped;
    unsigned incomplete_heaps;
};

static uint64_t size_word(const struct block_walk *walk, uint64_t chunk)
{
    return mem_reader_word(walk->reader, chunk + offsetof(struct glibc_chunk, size));
}

/*
 * A block's usable bytes include the next chunk's `previous_size`, which malloc needs only while the block is
 * free.
 */
static void visit_chunk(struct block_walk *walk, uint64_t chunk, uint64_t bytes)
{
    walk->is_stopped =
        !walk->visit(walk->context, (struct range){chunk + HEADER_BYTES, chunk + bytes + sizeof(bytes)});
}

static void walk_heap(struct block_walk *walk, struct range heap)
{
    for (uint64_t chunk = heap.start; !walk->is_stopped;) {
        uint64_t bytes = size_word(walk, chunk) & ~CHUNK_FLAGS_MASK;
        if (bytes < HEADER_BYTES || bytes % CHUNK_ALIGNMENT) {
            walk->incomplete_heaps += chunk + sizeof(struct glibc_chunk) < heap.end;
            return;
        }
        /*
         * A chunk that reaches the end is the top chunk. It can reach further, if the heap has grown since it
         * was listed.
         */
        if (bytes >= heap.end - chunk)
            return;
        if (size_word(walk, chunk + bytes) & CHUNK_PREVIOUS_IS_IN_USE)
            visit_chunk(walk, chunk, bytes);
        chunk += bytes;
    }
}

/*
 * Checks whether a thread's heap, or a chunk with its own mapping, starts at this page, and visits its blocks
 * if so. Every page must be checked, because the kernel merges these mappings with their neighbours. Returns
 * the next address to check.
 */
static uint64_t walk_from_page(struct block_walk *walk, uint64_t page, uint64_t end)
{
    union {
        struct heap_header heap;
        struct glibc_chunk chunk;
    } first;
    if (!mem_reader_peek(walk->reader, page, &first, sizeof(first)))
        return page + PAGE_BYTES;
    if (is_thread_heap(page, &first.heap)) {
        uint64_t start = page + first.heap.arena % THREAD_HEAP_BYTES;
        start += first.heap.previous ? 0 : arena_head_bytes(walk->has_fast_bins) + sizeof(struct glibc_arena);
        walk_heap(walk,
                  (struct range){(start + CHUNK_ALIGNMENT - 1) & -CHUNK_ALIGNMENT, page + first.heap.size});
        return page + THREAD_HEAP_BYTES;
    }
    /* From glibc 2.43, the size of a mapped chunk is one header less than the size of its mapping. */
    uint64_t bytes = first.chunk.size - CHUNK_IS_MAPPED;
    uint64_t mapped_bytes = bytes % PAGE_BYTES ? bytes + HEADER_BYTES : bytes;
    if (first.chunk.previous_size & ~MAPPED_WITH_HUGE_PAGES || !mapped_bytes || mapped_bytes % PAGE_BYTES ||
        mapped_bytes > end - page)
        return page + PAGE_BYTES;
    visit_chunk(walk, page, bytes);
    return page + mapped_bytes;
}

unsigned glibc_visit_blocks(struct mem_reader *reader, struct main_arena main_arena, block_visitor *visit,
                            void *context)
{
    struct block_walk walk = {reader, visit, context, .has_fast_bins = main_arena.has_fast_bins};
    g_autoptr(GArray) heaps = mem_reader_ranges(reader, MEMORY_BRK_HEAP),
                      others = mem_reader_ranges(reader, MEMORY_ANONYMOUS);
    for (guint i = 0; i < heaps->len; i++)
        walk_heap(&walk, g_array_index(heaps, struct range, i));
    for (guint i = 0; i < others->len; i++) {
        struct range rest = g_array_index(others, struct range, i);
        while (!walk.is_stopped && (rest.start = mem_reader_next_resident(reader, rest)) < rest.end)
            rest.start = walk_from_page(&walk, rest.start, rest.end);
    }
    return walk.incomplete_heaps;
}
