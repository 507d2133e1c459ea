#include "scan/native/polars.h"

/* The words of a trait object's vtable that follow its destructor. */
#define VTABLE_SIZE WORD
#define VTABLE_ALIGNMENT (2 * WORD)
#define ALIGNMENT_MAX 64
/* An Arc has two counts before its value. */
#define ARC_BYTES (2 * WORD)
#define VALUE_BYTES_MAX 1024
#define STORAGE_BYTES_MAX 128
/* This many items of a vector are read to find their size. */
#define PROBED_ITEMS_MAX 8

struct table {
    struct native_walk *native;
    uint32_t path;
    GArray *values;    /* of struct range: the values that have been charged, and are still to be read */
    bool is_in_column; /* the table's own fields have been read */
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

/* Charges a block that is not taken, and has its other words read last of all. Returns whether it did. */
static bool charge(const struct table *table, struct range block)
{
    struct native_walk *native = table->native;
    if (!block.start || native_is_taken(native, block) || !native_charge(native, block, table->path, false))
        return false;
    address_queue_push(&native->queues[QUEUE_OF_LARGE_BLOCKS], block.start);
    return true;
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

/* A column is in an Arc, and a chunk is in a Box. A chunk has no columns, so a pointer to one is stale. */
static bool follow_trait_object(const struct table *table, uint64_t at)
{
    struct trait_object object = trait_object_at(table, at);
    if (!object.block.start || (table->is_in_column && object.value.start != object.block.start))
        return false;
    if (charge(table, object.block))
        g_array_append_val(table->values, object.value);
    return true;
}

/* Where the items of a vector have their trait objects. */
struct item_layout {
    uint64_t bytes, offset;
};

/*
 * Returns zeros if no item has a trait object. The real one comes before an item's unused bytes, so the
 * lowest offset counts, with the size that fits the most items. Some columns are only a scalar, and fit none.
 */
static struct item_layout layout_of_items(const struct table *table, struct range block, uint64_t capacity,
                                          uint64_t length)
{
    struct item_layout best = {0};
    unsigned most = 0;
    uint64_t largest = MIN((block.end - block.start) / capacity & -WORD, VALUE_BYTES_MAX);
    for (uint64_t offset = 0; offset + 2 * WORD <= largest && !most; offset += WORD) {
        for (uint64_t bytes = largest; bytes >= offset + 2 * WORD && bytes * capacity >= least_request(block);
             bytes -= WORD) {
            unsigned fitting = 0;
            for (uint64_t i = 0; i < MIN(length, PROBED_ITEMS_MAX); i++)
                fitting += trait_object_at(table, block.start + i * bytes + offset).block.start != 0;
            best = fitting > most ? (struct item_layout){bytes, offset} : best;
            most = MAX(most, fitting);
        }
    }
    return best;
}

/* Follows the Vec of trait objects whose pointer is at `at`, between its capacity and its length. */
static bool follow_vector(const struct table *table, uint64_t at)
{
    struct scan_context *scan = table->native->scan;
    uint64_t capacity = scan_word(scan, at - WORD), length = scan_word(scan, at + WORD);
    if (!length || length > capacity || capacity > UINT32_MAX)
        return false;
    struct range block = block_at(table, scan_word(scan, at));
    struct item_layout item = layout_of_items(table, block, capacity, length);
    if (item.bytes && charge(table, block)) {
        for (uint64_t i = 0; i < length && scan_should_continue(scan); i++)
            follow_trait_object(table, block.start + i * item.bytes + item.offset);
    }
    return item.bytes != 0;
}

struct buffer {
    struct range storage, data; /* `data` is 0 if there is no buffer */
};

/*
 * Returns the Buffer at `at`. It points to a shared storage, and then to its own part of the data. The
 * storage has the address and size of all the data.
 */
static struct buffer buffer_at(const struct table *table, uint64_t at)
{
    struct scan_context *scan = table->native->scan;
    struct range storage = block_at(table, scan_word(scan, at));
    if (storage.end - storage.start > STORAGE_BYTES_MAX)
        return (struct buffer){0};
    uint64_t part = scan_word(scan, at + WORD);
    for (uint64_t field = storage.start; field + 2 * WORD <= storage.end; field += WORD) {
        uint64_t start = scan_word(scan, field), bytes = scan_word(scan, field + WORD);
        struct range block =
            start <= part && part - start < bytes ? heaps_block_at(scan->heaps, start) : (struct range){0};
        if (block.start && bytes <= block.end - start)
            return (struct buffer){storage, {start, start + bytes}};
    }
    return (struct buffer){0};
}

static bool follow_buffer(const struct table *table, uint64_t at)
{
    struct buffer buffer = buffer_at(table, at);
    if (!buffer.data.start)
        return false;
    /* The characters of strings are in a buffer of buffers. */
    if (charge(table, buffer.storage) &&
        charge(table, heaps_block_at(table->native->scan->heaps, buffer.data.start)) &&
        buffer_at(table, buffer.data.start).data.start)
        g_array_append_val(table->values, buffer.data);
    return true;
}

/* Returns whether any of the fields has one of the three forms. */
static bool follow_fields(const struct table *table, struct range fields)
{
    struct native_walk *native = table->native;
    bool has_any = false;
    for (uint64_t at = fields.start; at + 2 * WORD <= fields.end && scan_should_continue(native->scan);
         at += WORD) {
        if (native_may_be_pointer(native, scan_word(native->scan, at)))
            has_any |= follow_trait_object(table, at) || follow_buffer(table, at) || follow_vector(table, at);
    }
    return has_any;
}

bool polars_on_table(struct visitor *visitor, struct range fields)
{
    struct walk *walk = (struct walk *)visitor;
    g_autoptr(GArray) values = g_array_new(FALSE, FALSE, sizeof(struct range));
    struct table table = {walk->native, native_group_of(walk->native, walk->path, STEP_NATIVE),
                          .values = values};
    fields.end = MIN(fields.end, fields.start + VALUE_BYTES_MAX);
    bool is_known = follow_fields(&table, fields);
    table.is_in_column = true;
    while (values->len) {
        fields = g_array_index(values, struct range, values->len - 1);
        g_array_set_size(values, values->len - 1);
        follow_fields(&table, fields);
    }
    return is_known;
}
