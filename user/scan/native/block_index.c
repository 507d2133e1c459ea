#include "scan/native/block_index.h"

#include <assert.h>

#include "hash.h"

/* A block that starts further than this from the end of the last starts a new run. */
#define GAP_BYTES_MAX 64
#define OFFSET_IS_FREE 1U
#define FINGERPRINT_WORDS 4

/* Blocks that follow each other in memory. */
struct run {
    struct range range;
    guint first, count; /* in `offsets` */
};

struct block_index {
    GArray *runs;
    GArray *offsets; /* of uint32_t: each block's distance from the start of its run, and OFFSET_IS_FREE */
    GByteArray *fingerprints; /* one for each offset */
};

struct index_builder {
    struct block_visitor visitor;
    struct scan_context *scan;
    struct block_index *index; /* NULL once it has become too large */
    uint64_t bytes_max;
    block_fn *found;
    void *context;
};

static_assert(offsetof(struct index_builder, visitor) == 0, "on_block() casts the visitor");

uint8_t block_fingerprint(struct scan_context *scan, struct range block)
{
    uint64_t hash = 0;
    for (uint64_t at = block.start; at < MIN(block.end, block.start + FINGERPRINT_WORDS * WORD); at += WORD)
        hash = hash_mix(scan_word(scan, at), hash);
    return hash;
}

uint64_t block_index_bytes(const struct block_index *index)
{
    return index ? index->runs->len * sizeof(struct run) + index->offsets->len * (sizeof(uint32_t) + 1) : 0;
}

static void append(struct block_index *index, struct indexed_block block)
{
    struct run *run = index->runs->len ? &g_array_index(index->runs, struct run, index->runs->len - 1) : NULL;
    if (!run || block.range.start - run->range.end > GAP_BYTES_MAX ||
        block.range.start - run->range.start > UINT32_MAX) {
        g_array_append_vals(index->runs, &(struct run){block.range, index->offsets->len, 0}, 1);
        run = &g_array_index(index->runs, struct run, index->runs->len - 1);
    }
    uint32_t offset = (uint32_t)(block.range.start - run->range.start) | block.is_free;
    g_array_append_val(index->offsets, offset);
    g_byte_array_append(index->fingerprints, &block.fingerprint, 1);
    run->range.end = block.range.end;
    run->count++;
}

static bool on_block(struct block_visitor *visitor, struct range range, bool is_free)
{
    struct index_builder *builder = (struct index_builder *)visitor;
    struct scan_context *scan = builder->scan;
    if (range.start % WORD || range.start >= range.end ||
        !scan_check_array(scan, range.start, range.end - range.start, 1))
        return scan_should_continue(scan);
    if (is_free)
        scan->stats.free_heap_bytes += (int64_t)mem_reader_measure(scan->python.reader, range).resident_bytes;
    else
        builder->found(builder->context, range);
    if (builder->index && block_index_bytes(builder->index) >= MIN(builder->bytes_max, G_MAXINT)) {
        g_clear_pointer(&builder->index, block_index_free);
        scan->stats.gaps[GAP_NATIVE_ROOM] = 1;
    }
    if (builder->index)
        append(builder->index,
               (struct indexed_block){range, is_free, is_free ? 0 : block_fingerprint(scan, range)});
    return scan_should_continue(scan);
}

static int lower_first(gconstpointer left, gconstpointer right)
{
    uint64_t a = ((const struct run *)left)->range.start, b = ((const struct run *)right)->range.start;
    return (a > b) - (a < b);
}

struct block_index *block_index_new(struct scan_context *scan, uint64_t bytes_max, block_fn *found,
                                    void *context)
{
    struct block_index empty = {g_array_new(FALSE, FALSE, sizeof(struct run)),
                                g_array_new(FALSE, FALSE, sizeof(uint32_t)), g_byte_array_new()};
    struct index_builder builder = {{.visit = on_block}, scan,  g_memdup2(&empty, sizeof(empty)),
                                    bytes_max,           found, context};
    heaps_visit(scan->heaps, &builder.visitor);
    scan->stats.gaps[GAP_HEAPS] += builder.visitor.failures;
    scan->stats.gaps[GAP_UNKNOWN_MALLOC] = !heaps_are_known(scan->heaps);
    if (builder.index)
        g_array_sort(builder.index->runs, lower_first);
    return builder.index;
}

void block_index_free(struct block_index *index)
{
    if (!index)
        return;
    g_byte_array_unref(index->fingerprints);
    g_array_unref(index->offsets);
    g_array_unref(index->runs);
    g_free(index);
}

static uint64_t start_of(const struct block_index *index, const struct run *run, guint position)
{
    return position < run->count
               ? run->range.start +
                     (g_array_index(index->offsets, uint32_t, run->first + position) & ~OFFSET_IS_FREE)
               : run->range.end;
}

static struct indexed_block block_of(const struct block_index *index, const struct run *run, guint position)
{
    return (struct indexed_block){{start_of(index, run, position), start_of(index, run, position + 1)},
                                  g_array_index(index->offsets, uint32_t, run->first + position) &
                                      OFFSET_IS_FREE,
                                  index->fingerprints->data[run->first + position]};
}

struct indexed_block block_index_find(const struct block_index *index, uint64_t address)
{
    const struct run *run = index ? ranges_find(index->runs, address) : NULL;
    if (!run)
        return (struct indexed_block){0};
    guint low = 0, high = run->count;
    while (high - low > 1) {
        guint middle = low + (high - low) / 2;
        if (start_of(index, run, middle) <= address)
            low = middle;
        else
            high = middle;
    }
    return block_of(index, run, low);
}

bool block_index_next(const struct block_index *index, struct block_cursor *cursor,
                      struct indexed_block *block)
{
    for (; index && cursor->run < index->runs->len; cursor->run++, cursor->offset = 0) {
        const struct run *run = &g_array_index(index->runs, struct run, cursor->run);
        if (cursor->offset < run->count) {
            *block = block_of(index, run, cursor->offset++);
            return true;
        }
    }
    return false;
}
