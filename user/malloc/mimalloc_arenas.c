#include "malloc/mimalloc_arenas.h"

#define SLICE_BYTES (64ULL << 10)
/* A bitmap is a header and then chunks, each with a bit for this many slices. */
#define CHUNK_SLICES 512ULL
#define CHUNK_BYTES (CHUNK_SLICES / 8)
#define CHUNKS_MAX 512
/* mi_arena_t starts its arena, and has its pointers to the bitmaps within this many words. */
#define HEADER_WORDS 24
#define HEADER_BYTES_MAX 4096
#define BITMAP_HEADER_BYTES_MAX 1024
/* An arena is looked for at the start of each mapping and after another arena, and at multiples of this. */
#define ARENA_ALIGNMENT (2ULL << 20)

struct free_bitmap {
    uint64_t bits, slices; /* `slices` is 0 if there is no arena */
};

/*
 * An arena's header has its number of slices, and then pointers to the bitmaps of its free and its committed
 * slices. Those follow the header in that order, and each starts with its number of chunks.
 */
static struct free_bitmap find_bitmap(struct mem_reader *reader, uint64_t arena)
{
    uint64_t header[HEADER_WORDS];
    if (!mem_reader_peek(reader, arena, header, sizeof(header)))
        return (struct free_bitmap){0};
    for (int i = 1; i + 1 < HEADER_WORDS; i++) {
        if (header[i] <= arena || header[i] >= arena + HEADER_BYTES_MAX || header[i] % CHUNK_BYTES)
            continue;
        uint64_t chunks = mem_reader_word(reader, header[i]), bits = header[i + 1] - chunks * CHUNK_BYTES;
        bool has_count = false;
        for (int j = 0; j < i; j++)
            has_count |= header[j] == chunks * CHUNK_SLICES;
        /* The first slice is never free, because the header is in it. */
        if (has_count && chunks - 1 < CHUNKS_MAX && bits - header[i] - 1 < BITMAP_HEADER_BYTES_MAX &&
            mem_reader_word(reader, header[i + 1]) == chunks && !(mem_reader_word(reader, bits) & 1))
            return (struct free_bitmap){bits, chunks * CHUNK_SLICES};
    }
    return (struct free_bitmap){0};
}

static void visit_arena(struct mem_reader *reader, uint64_t arena, struct free_bitmap bitmap,
                        struct block_visitor *visitor)
{
    uint64_t first_free = 0;
    for (uint64_t slice = 0; slice <= bitmap.slices && !visitor->is_stopped; slice++) {
        if (slice < bitmap.slices &&
            mem_reader_word(reader, bitmap.bits + slice / 64 * sizeof(uint64_t)) >> slice % 64 & 1)
            continue;
        if (first_free < slice)
            visit_block(visitor,
                        (struct range){arena + first_free * SLICE_BYTES, arena + slice * SLICE_BYTES}, true);
        first_free = slice + 1;
    }
}

void mimalloc_visit_free_slices(struct mem_reader *reader, struct block_visitor *visitor)
{
    g_autoptr(GArray) mappings = mem_reader_ranges(reader, MEMORY_ANONYMOUS);
    for (guint i = 0; i < mappings->len; i++) {
        struct range rest = g_array_index(mappings, struct range, i);
        while (!visitor->is_stopped && (rest.start = mem_reader_next_resident(reader, rest)) < rest.end) {
            struct free_bitmap bitmap =
                rest.start % SLICE_BYTES ? (struct free_bitmap){0} : find_bitmap(reader, rest.start);
            visit_arena(reader, rest.start, bitmap, visitor);
            rest.start = bitmap.slices ? rest.start + bitmap.slices * SLICE_BYTES
                                       : (rest.start | (ARENA_ALIGNMENT - 1)) + 1;
        }
    }
}
