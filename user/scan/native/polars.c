#include "scan/native/polars.h"

/* The words of a trait object's vtable that follow its destructor. */
#define VTABLE_SIZE WORD
#define VTABLE_ALIGNMENT (2 * WORD)
#define ALIGNMENT_MAX 64
/* An Arc has two counts before its value. */
#define ARC_BYTES (2 * WORD)
#define VALUE_BYTES_MAX 1024
#define STORAGE_BYTES_MAX 128
/* This many columns of a table are read to find their size. */
#define PROBED_COLUMNS_MAX 64
#define TRAIT_OBJECT_BYTES (2 * WORD)
#define BUFFER_WORDS 3
#define BITMAP_WORDS 4
/* A chunk starts with its data type, which is an enum that leaves most of these bytes unused. */
#define CHUNK_TYPE_BYTES (4 * WORD)
/* The first byte of a column is lower than this if the column is only a number, a text or a date. */
#define SERIES_TAG_MIN 24
/* A storage that has its data's address here starts with its backing. Those of old versions do not. */
#define STORAGE_DATA_OFFSET (4 * WORD)

/* What owns the data of a storage. With a higher value nothing does, as for the zeros that all tables share.
 */
enum backing {
    BACKING_POLARS,
    BACKING_OTHER_LIBRARY
};

struct table {
    struct native_walk *native;
    uint32_t path;
    GArray *chunks; /* of struct range: the chunks that have been charged, and are still to be read */
};

/* Returns the fewest bytes that can have been asked for. An allocator has four sizes to each doubling. */
static uint64_t least_request(struct range block)
{
    uint64_t bytes = block.end - block.start;
    return bytes - MIN(MAX(bytes / 5, 3 * WORD), bytes);
}

static struct range block_at(const struct table *table, uint64_t address)
{
    return native_may_be_pointer(table->native, address) ? heaps_block_at(table->native->scan->heaps, address)
                                                         : (struct range){0};
}

/*
 * Charges a block that is not taken, and returns whether it did. A whole scan reads the block's other words
 * last of all. A quick scan does not, because the true owners of what they point to are not part of it.
 */
static bool charge(const struct table *table, struct range block)
{
    struct native_walk *native = table->native;
    if (!block.start || native_is_taken(native, block) || !native_charge(native, block, table->path, false))
        return false;
    if (native->is_whole_scan)
        address_queue_push(&native->queues[QUEUE_OF_LARGE_BLOCKS], block.start);
    return true;
}

/* Leaves a word that has none of the known forms to the end of the scan. */
static void follow_last(const struct table *table, uint64_t word)
{
    if (native_may_be_pointer(table->native, word))
        native_push(table->native, QUEUE_OF_LAST_POINTERS, (struct pointer){word, table->path, false});
}

struct trait_object {
    struct range block, value; /* both are 0 if there is none */
};

/* Returns the Box or Arc at `at`, whose vtable must give the size of its block. */
static struct trait_object trait_object_at(const struct table *table, uint64_t at)
{
    struct scan_context *scan = table->native->scan;
    uint64_t vtable = scan_word(scan, at + WORD);
    if (!is_in_file(scan, vtable))
        return (struct trait_object){0};
    uint64_t bytes = scan_word(scan, vtable + VTABLE_SIZE),
             alignment = scan_word(scan, vtable + VTABLE_ALIGNMENT);
    if (!bytes || bytes > VALUE_BYTES_MAX || alignment < WORD || alignment > ALIGNMENT_MAX ||
        bytes % alignment)
        return (struct trait_object){0};
    struct range block = block_at(table, scan_word(scan, at));
    bool has_counts = block.start + ARC_BYTES + bytes <= block.end;
    uint64_t strong = scan_word(scan, block.start), weak = scan_word(scan, block.start + WORD);
    /* An Arc that was freed still seems to be in use while it is in jemalloc's cache for a thread. */
    if (has_counts && !strong && !weak)
        return (struct trait_object){0};
    uint64_t start = block.start + (has_counts && strong <= UINT32_MAX && weak == 1 ? ARC_BYTES : 0);
    return start + bytes <= block.end && start + bytes - block.start >= least_request(block)
               ? (struct trait_object){block, {start, start + bytes}}
               : (struct trait_object){0};
}

struct vector {
    struct range block; /* 0 if there is no vector */
    uint64_t capacity, length;
};

/* Returns the Vec whose pointer is at `at`, between its capacity and its length. */
static struct vector vector_at(const struct table *table, uint64_t at)
{
    struct scan_context *scan = table->native->scan;
    uint64_t capacity = scan_word(scan, at - WORD), length = scan_word(scan, at + WORD);
    if (!length || length > capacity || capacity > UINT32_MAX)
        return (struct vector){0};
    struct range block = block_at(table, scan_word(scan, at));
    return capacity * TRAIT_OBJECT_BYTES <= block.end - block.start ? (struct vector){block, capacity, length}
                                                                    : (struct vector){0};
}

/* Returns whether there is a chunk at `at`. A chunk is in a Box. */
static bool follow_chunk(const struct table *table, uint64_t at)
{
    struct trait_object chunk = trait_object_at(table, at);
    if (!chunk.block.start || chunk.value.start != chunk.block.start)
        return false;
    if (charge(table, chunk.block))
        g_array_append_val(table->chunks, chunk.value);
    return true;
}

/* Returns whether there is a vector of chunks whose pointer is at `at`. */
static bool follow_chunks(const struct table *table, uint64_t at)
{
    struct vector chunks = vector_at(table, at);
    if (!chunks.block.start || chunks.capacity * TRAIT_OBJECT_BYTES < least_request(chunks.block) ||
        !follow_chunk(table, chunks.block.start))
        return false;
    if (charge(table, chunks.block)) {
        for (uint64_t i = 1; i < chunks.length && scan_should_continue(table->native->scan); i++)
            follow_chunk(table, chunks.block.start + i * TRAIT_OBJECT_BYTES);
    }
    return true;
}

/*
 * Returns whether there is a series at `at`. A series is in an Arc, and has one vector of chunks. The search
 * for that goes backwards, because the unused bytes of a data type come before it.
 */
static bool follow_series(const struct table *table, uint64_t at)
{
    struct trait_object series = trait_object_at(table, at);
    if (series.value.start == series.block.start)
        return false;
    if (charge(table, series.block)) {
        uint64_t field = series.value.end - 2 * WORD;
        while (field > series.value.start && !follow_chunks(table, field))
            field -= WORD;
    }
    return true;
}

/* Returns where a column has its series, or 0 if it is a scalar. Old versions have only the series. */
static uint64_t series_in(const struct table *table, uint64_t column, uint64_t column_bytes)
{
    if (column_bytes == TRAIT_OBJECT_BYTES)
        return column;
    return (uint8_t)scan_word(table->native->scan, column) >= SERIES_TAG_MIN ? column + WORD : 0;
}

/* Returns the size of a column with which the most series are found, or 0 if none is. */
static uint64_t bytes_of_column(const struct table *table, struct vector columns)
{
    uint64_t room = (columns.block.end - columns.block.start) / columns.capacity & -WORD, best = 0;
    unsigned most = 0;
    for (uint64_t bytes = MIN(room, VALUE_BYTES_MAX);
         bytes >= TRAIT_OBJECT_BYTES && bytes * columns.capacity >= least_request(columns.block);
         bytes -= WORD) {
        unsigned found = 0;
        for (uint64_t i = 0; i < MIN(columns.length, PROBED_COLUMNS_MAX); i++) {
            uint64_t series = series_in(table, columns.block.start + i * bytes, bytes);
            found += series && trait_object_at(table, series).block.start;
        }
        best = found > most ? bytes : best;
        most = MAX(most, found);
    }
    return best;
}

/* Returns whether there is a vector whose pointer is at `at`. */
static bool follow_columns(const struct table *table, uint64_t at)
{
    struct vector columns = vector_at(table, at);
    uint64_t bytes = charge(table, columns.block) ? bytes_of_column(table, columns) : 0;
    for (uint64_t i = 0; bytes && i < columns.length && scan_should_continue(table->native->scan); i++) {
        uint64_t series = series_in(table, columns.block.start + i * bytes, bytes);
        if (series)
            follow_series(table, series);
    }
    return columns.block.start != 0;
}

struct buffer {
    unsigned words; /* the size of the Buffer or Bitmap itself, or 0 if there is none */
    uint64_t backing;
    struct range storage, data;
};

/*
 * Returns the Buffer or Bitmap at `at`. Each points to a shared storage, which has the address and size of
 * all the data. Then a Buffer has the address of its own part, and a Bitmap has an offset and a length in
 * bits.
 */
static struct buffer buffer_at(const struct table *table, uint64_t at)
{
    struct scan_context *scan = table->native->scan;
    struct range storage = block_at(table, scan_word(scan, at));
    if (storage.end - storage.start > STORAGE_BYTES_MAX)
        return (struct buffer){0};
    uint64_t part = scan_word(scan, at + WORD), length = scan_word(scan, at + 2 * WORD);
    for (uint64_t field = storage.start; field + 2 * WORD <= storage.end; field += WORD) {
        uint64_t start = scan_word(scan, field), bytes = scan_word(scan, field + WORD);
        bool is_buffer = start <= part && part - start < bytes,
             is_bitmap = length && length / 8 <= bytes && part / 8 <= bytes - length / 8;
        if (!start || !(is_buffer || is_bitmap))
            continue;
        uint64_t backing =
            field == storage.start + STORAGE_DATA_OFFSET ? scan_word(scan, storage.start) : BACKING_POLARS;
        struct range block = block_at(table, start);
        if (backing != BACKING_POLARS || (block.start && bytes <= block.end - start))
            return (struct buffer){
                is_buffer ? BUFFER_WORDS : BITMAP_WORDS, backing, storage, {start, start + bytes}};
    }
    return (struct buffer){0};
}

/* Returns whether it has charged the buffer's data. */
static bool charge_buffer(const struct table *table, struct buffer buffer)
{
    if (buffer.backing == BACKING_OTHER_LIBRARY)
        native_add_pointer(table->native, buffer.storage.start, table->path, true);
    return buffer.backing == BACKING_POLARS && charge(table, buffer.storage) &&
           charge(table, block_at(table, buffer.data.start));
}

/* The characters of strings are in an array of buffers. */
static void follow_inner_buffers(const struct table *table, struct range array)
{
    if (!buffer_at(table, array.start).words)
        return;
    for (uint64_t at = array.start; at < array.end && scan_should_continue(table->native->scan);
         at += BUFFER_WORDS * WORD)
        charge_buffer(table, buffer_at(table, at));
}

/*
 * Returns the number of words of the Buffer or Bitmap at `at`, or 0 if there is none. Old versions have an
 * array of buffers in an Arc, which takes a pointer and a length.
 */
static unsigned follow_buffer(const struct table *table, uint64_t at)
{
    struct scan_context *scan = table->native->scan;
    struct range arc = block_at(table, scan_word(scan, at));
    uint64_t length = (uint32_t)scan_word(scan, at + WORD), first = arc.start + ARC_BYTES;
    struct range array = {first, first + length * BUFFER_WORDS * WORD};
    if (length && array.end <= arc.end && scan_word(scan, arc.start + WORD) == 1 &&
        buffer_at(table, first).words) {
        if (charge(table, arc))
            follow_inner_buffers(table, array);
        return 2;
    }
    struct buffer buffer = buffer_at(table, at);
    if (charge_buffer(table, buffer))
        follow_inner_buffers(table, buffer.data);
    return buffer.words;
}

/*
 * The chunk of a struct starts with the chunks of its fields. Any other has its type, its buffers or inner
 * chunk, and a bitmap of its nulls. If it has no such bitmap, a 0 and unused bytes are in that place.
 */
static void read_chunk(const struct table *table, struct range chunk)
{
    if (follow_chunks(table, chunk.start + WORD))
        return;
    bool has_data = false;
    for (uint64_t at = chunk.start + CHUNK_TYPE_BYTES; at + 2 * WORD <= chunk.end;) {
        if (has_data && !scan_word(table->native->scan, at))
            return;
        unsigned words = follow_chunk(table, at) ? 2 : follow_buffer(table, at);
        if (!words)
            follow_last(table, scan_word(table->native->scan, at));
        has_data |= words != 0;
        at += MAX(words, 1) * WORD;
    }
}

bool polars_on_table(struct visitor *visitor, struct range fields)
{
    struct walk *walk = (struct walk *)visitor;
    g_autoptr(GArray) chunks = g_array_new(FALSE, FALSE, sizeof(struct range));
    struct table table = {walk->native, native_group_of(walk->native, walk->path, STEP_NATIVE), chunks};
    fields.end = MIN(fields.end, fields.start + VALUE_BYTES_MAX);
    bool is_known = false;
    for (uint64_t at = fields.start; at + 2 * WORD <= fields.end && !is_known; at += WORD)
        is_known = follow_series(&table, at) || follow_columns(&table, at);
    while (chunks->len && scan_should_continue(walk->scan)) {
        struct range chunk = g_array_index(chunks, struct range, chunks->len - 1);
        g_array_set_size(chunks, chunks->len - 1);
        read_chunk(&table, chunk);
    }
    /* A table caches its schema. Until it does so, that word is unused. */
    for (uint64_t at = fields.start; is_known && walk->native->is_whole_scan && at < fields.end; at += WORD)
        follow_last(&table, scan_word(walk->scan, at));
    return is_known;
}
