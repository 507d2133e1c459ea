#include "malloc/glibc_blocks.h"

#include "malloc/glibc_layout.h"
#include "page_sampler.h"

#define HEADER_BYTES offsetof(struct glibc_chunk, links)
#define SIZE_BYTES sizeof(uint64_t)
/* The largest chunks that go into a fastbin and into a tcache, with the default settings. */
#define FAST_CHUNK_BYTES_MAX 128
#define CACHED_CHUNK_BYTES_MAX 1040
/* After an invalid header, the walk goes back by at least this many bytes, and at most this often in a row.
 */
#define RETRY_DISTANCE_BYTES (1 << 20)
#define RETRIES_MAX 3

struct block_walk {
    struct mem_reader *reader;
    struct block_visitor *visitor;
    bool has_fast_bins;
};

static uint64_t size_word(struct mem_reader *reader, uint64_t chunk)
{
    return mem_reader_word(reader, chunk + offsetof(struct glibc_chunk, size));
}

/* Returns the size of a chunk in a heap, or 0 if its header is invalid. */
static uint64_t chunk_bytes(struct mem_reader *reader, uint64_t chunk)
{
    uint64_t word = size_word(reader, chunk), bytes = word & ~CHUNK_FLAGS_MASK;
    return word & CHUNK_IS_MAPPED || bytes % CHUNK_ALIGNMENT || bytes >= USER_ADDRESS_END ? 0 : bytes;
}

/* A block's usable bytes include the next chunk's `previous_size`, which only a free chunk needs. */
static struct range block_of(uint64_t chunk, uint64_t bytes)
{
    return (struct range){chunk + HEADER_BYTES, chunk + bytes + SIZE_BYTES};
}

/*
 * Returns whether a chunk that its neighbour marks as in use is really in a tcache or a fastbin. From glibc
 * 2.32 such a chunk starts with a link to another of its size, which is XORed with its own shifted address.
 * In a tcache, a key follows the link.
 */
static bool is_cached(struct mem_reader *reader, uint64_t chunk, uint64_t bytes)
{
    uint64_t block = chunk + HEADER_BYTES;
    if (bytes > CACHED_CHUNK_BYTES_MAX ||
        (bytes > FAST_CHUNK_BYTES_MAX && !mem_reader_word(reader, block + SIZE_BYTES)))
        return false;
    uint64_t word = mem_reader_word(reader, block), next = word ^ block >> SAFE_LINKING_SHIFT;
    /* In a heap at a low address, an ordinary pointer can pass for a link. */
    if (word % CHUNK_ALIGNMENT == 0 && mem_reader_is_anonymous(reader, word))
        return false;
    return !next ||
           (next % CHUNK_ALIGNMENT == 0 && mem_reader_is_anonymous(reader, next) &&
            (chunk_bytes(reader, next - HEADER_BYTES) == bytes || chunk_bytes(reader, next) == bytes));
}

static bool is_in_use(struct mem_reader *reader, uint64_t chunk, uint64_t bytes)
{
    return size_word(reader, chunk + bytes) & CHUNK_PREVIOUS_IS_IN_USE && !is_cached(reader, chunk, bytes);
}

/*
 * The process can merge the chunk that the walk is at with another, and then overwrite its header. So after
 * an invalid header the walk starts again from an earlier chunk, and passes over what it has visited.
 */
static void walk_heap(struct block_walk *walk, struct range heap)
{
    uint64_t earlier[2] = {heap.start, heap.start}, visited_end = heap.start;
    int retries = 0;
    for (uint64_t chunk = heap.start; !walk->visitor->is_stopped;) {
        uint64_t bytes = chunk_bytes(walk->reader, chunk);
        if (!bytes || chunk + bytes > heap.end + MAIN_HEAP_GROWTH_BYTES) {
            /* A full heap of a thread ends with an empty chunk. */
            if (chunk + sizeof(struct glibc_chunk) >= heap.end)
                return;
            if (retries++ == RETRIES_MAX) {
                walk->visitor->failures++;
                return;
            }
            mem_reader_refresh(walk->reader);
            chunk = retries < RETRIES_MAX ? earlier[0] : heap.start;
            continue;
        }
        /* The top chunk reaches the end, or further if the heap has grown since it was listed. */
        if (bytes >= heap.end - chunk) {
            visit_block(walk->visitor, (struct range){MAX(chunk + HEADER_BYTES, visited_end), heap.end},
                        true);
            return;
        }
        if (chunk >= visited_end) {
            visit_block(walk->visitor, block_of(chunk, bytes), !is_in_use(walk->reader, chunk, bytes));
            visited_end = chunk + bytes;
            retries = 0;
            if (chunk >= earlier[1] + RETRY_DISTANCE_BYTES)
                earlier[0] = earlier[1], earlier[1] = chunk;
        }
        chunk += bytes;
    }
}

/*
 * Returns the block of a chunk that has a mapping of its own, or an empty range at 0. Its `previous_size` is
 * its distance from the start of the mapping. From glibc 2.43, its size leaves out one header at the end.
 */
static struct range mapped_block(uint64_t address, const struct glibc_chunk *chunk)
{
    uint64_t bytes = chunk->size - CHUNK_IS_MAPPED, distance = chunk->previous_size & ~MAPPED_WITH_HUGE_PAGES;
    uint64_t rest = -(address + bytes) % PAGE_BYTES;
    bool is_valid = bytes >= PAGE_BYTES / 2 && bytes < USER_ADDRESS_END && distance < address &&
                    (address - distance) % PAGE_BYTES == 0 && (!rest || rest == HEADER_BYTES);
    return is_valid ? (struct range){address + HEADER_BYTES, address + bytes + rest} : (struct range){0};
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
    struct range block = mapped_block(page, &first.chunk);
    if (!block.start || first.chunk.previous_size & ~MAPPED_WITH_HUGE_PAGES || block.end > end)
        return page + PAGE_BYTES;
    visit_block(walk->visitor, block, false);
    return block.end;
}

void glibc_visit_blocks(struct mem_reader *reader, struct main_arena main_arena,
                        struct block_visitor *visitor)
{
    struct block_walk walk = {reader, visitor, main_arena.has_fast_bins};
    g_autoptr(GArray) heaps = mem_reader_ranges(reader, MEMORY_BRK_HEAP),
                      others = mem_reader_ranges(reader, MEMORY_ANONYMOUS);
    for (guint i = 0; i < heaps->len; i++)
        walk_heap(&walk, g_array_index(heaps, struct range, i));
    for (guint i = 0; i < others->len; i++) {
        struct range rest = g_array_index(others, struct range, i);
        while (!visitor->is_stopped && (rest.start = mem_reader_next_resident(reader, rest)) < rest.end)
            rest.start = walk_from_page(&walk, rest.start, rest.end);
    }
}

GArray *glibc_find_heaps(struct mem_reader *reader)
{
    GArray *heaps = mem_reader_ranges(reader, MEMORY_BRK_HEAP);
    if (heaps->len)
        g_array_index(heaps, struct range, heaps->len - 1).end += MAIN_HEAP_GROWTH_BYTES;
    g_autoptr(GArray) others = mem_reader_ranges(reader, MEMORY_ANONYMOUS);
    for (guint i = 0; i < others->len; i++) {
        struct range mapping = g_array_index(others, struct range, i);
        for (uint64_t heap = (mapping.start + THREAD_HEAP_BYTES - 1) & -THREAD_HEAP_BYTES; heap < mapping.end;
             heap += THREAD_HEAP_BYTES) {
            struct heap_header header;
            if (mem_reader_peek(reader, heap, &header, sizeof(header)) && is_thread_heap(heap, &header))
                g_array_append_vals(heaps, &(struct range){heap, heap + THREAD_HEAP_BYTES}, 1);
        }
    }
    ranges_normalize(heaps);
    return heaps;
}

struct range glibc_block_at(struct mem_reader *reader, const GArray *heaps, uint64_t address)
{
    const struct range *heap = address % CHUNK_ALIGNMENT ? NULL : ranges_find(heaps, address);
    uint64_t chunk = address - HEADER_BYTES;
    if (!heap && (address % CHUNK_ALIGNMENT || mem_reader_kind_of(reader, address) != MEMORY_ANONYMOUS))
        return (struct range){0};
    struct glibc_chunk header = {mem_reader_word(reader, chunk), .size = size_word(reader, chunk)};
    if ((header.size & CHUNK_FLAGS_MASK) == CHUNK_IS_MAPPED) {
        struct range block = mapped_block(chunk, &header);
        return block.start && mem_reader_is_mapped(reader, block) ? block : (struct range){0};
    }
    uint64_t bytes = chunk_bytes(reader, chunk);
    if (!heap || bytes < sizeof(header) || bytes >= heap->end - chunk)
        return (struct range){0};
    bool is_in_thread_heap = mem_reader_kind_of(reader, heap->start) != MEMORY_BRK_HEAP;
    bool is_valid = is_in_thread_heap == ((header.size & CHUNK_IS_IN_THREAD_HEAP) != 0) &&
                    chunk_bytes(reader, chunk + bytes) - 1 < heap->end - chunk - bytes;
    return is_valid && is_in_use(reader, chunk, bytes) ? block_of(chunk, bytes) : (struct range){0};
}

bool glibc_chunk_contains(struct mem_reader *reader, uint64_t block, uint64_t address)
{
    return address - block < chunk_bytes(reader, block - HEADER_BYTES);
}
