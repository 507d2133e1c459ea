#include "scan/containers.h"

#include "page_sampler.h"
#include "scan/conventions.h"

/* A namespace with more entries than this is taken to hold data, so its keys are not used as names. */
#define NAMED_ENTRIES_MAX 16384
/*
 * A container with more items than this takes long enough to read that the target may resize it meanwhile. It
 * is then read again. So is a smaller one that is the direct value of a holder's name.
 */
#define QUICK_ITEMS_MAX 256
#define TRIES_MAX 4

/* Indices for scan_field() of the fields of each other type. */
enum {
    DICT_LENGTH
};
enum {
    SET_LENGTH = 1,
    SET_MASK,
    SET_TABLE
};
enum {
    DEQUE_LENGTH,
    DEQUE_FIRST_BLOCK,
    DEQUE_FIRST_INDEX = 3
};
enum {
    QUEUE_NEXT_OUT = 2,
    QUEUE_ITEMS,
    QUEUE_CAPACITY,
    QUEUE_LENGTH
};

enum {
    STRING_IO_LENGTH = 2
};

/* PySet_MINSIZE. A table of this size is embedded in the set. */
#define SET_SMALL_SLOTS 8
/* A block of a deque has a link to the previous block, this many items, and a link to the next block. */
#define DEQUE_BLOCK_ITEMS 64
/* The size of an OrderedDict's _ODictNode. */
#define ORDER_NODE_BYTES (4 * WORD)
/* The place of od_fast_nodes, which od_fast_nodes_size follows. */
#define ORDER_TABLE_WORDS_FROM_END 6

uint64_t length_address_of(const struct scan_context *scan, struct instance instance)
{
    uint64_t fields = instance.address + scan->header_bytes;
    switch (instance.type->shape) {
    case SHAPE_LIST:
    case SHAPE_DICT:
    case SHAPE_ORDERED_DICT:
    case SHAPE_DEQUE:
    case SHAPE_BYTEARRAY:
    case SHAPE_ARRAY:
        return fields; /* ob_size, or a dict's ma_used */
    case SHAPE_SET:
        return fields + SET_LENGTH * WORD;
    case SHAPE_STRING_IO:
        return fields + STRING_IO_LENGTH * WORD;
    case SHAPE_QUEUE:
        return scan->layout->minor >= 13 ? fields + QUEUE_LENGTH * WORD : 0;
    default:
        return 0;
    }
}

void visit_items(struct visitor *visitor, uint64_t start, uint64_t count, uint64_t stride)
{
    for (uint64_t i = 0; i < count && scan_should_continue(visitor->scan); i++)
        visit_reference(visitor, scan_word(visitor->scan, start + i * stride), NULL, 0);
}

/*
 * Returns whether the container's storage is plausible. For a named container it also drops the first pages
 * of the storage from the cache, because the items must be read later than the pointer to them.
 */
static bool prepare_storage(struct scan_context *scan, struct instance container, uint64_t start,
                            uint64_t count, uint64_t stride)
{
    if (!scan_check_array(scan, start, count, stride))
        return false;
    uint64_t bytes = container.is_named ? MIN(count, QUICK_ITEMS_MAX) * stride : 0;
    for (uint64_t page = start & -(uint64_t)PAGE_BYTES; bytes && page < start + bytes; page += PAGE_BYTES)
        mem_reader_forget(scan->python.reader, page);
    return true;
}

/*
 * Returns whether the pointer at `offset` in the container no longer equals `storage`. It reads the pointer
 * again only for a large or a named container, and returns false for any other.
 */
static bool has_moved(struct scan_context *scan, struct instance container, uint64_t offset, uint64_t storage,
                      uint64_t count)
{
    if (count > QUICK_ITEMS_MAX)
        mem_reader_refresh(scan->python.reader);
    else if (container.is_named && count)
        mem_reader_forget(scan->python.reader, container.address + offset);
    else
        return false;
    return scan_word(scan, container.address + offset) != storage;
}

/*
 * Calls `read`, which visits the items and returns false if their storage moved meanwhile, until it succeeds.
 * If it never does, the container counts as changed.
 */
static void read_with_retries(struct visitor *visitor, struct instance container,
                              bool (*read)(struct visitor *, struct instance))
{
    for (int tries = 0; tries < TRIES_MAX; tries++) {
        if (read(visitor, container))
            return;
    }
    visitor->scan->stats.gaps[GAP_CHANGED]++;
}

void traverse_tuple(struct visitor *visitor, struct instance tuple)
{
    uint64_t items = tuple.address + tuple.type->shape_bytes,
             count = scan_field(visitor->scan, tuple.address, 0);
    if (scan_check_array(visitor->scan, items, count, WORD))
        visit_items(visitor, items, count, WORD);
}

static bool read_list(struct visitor *visitor, struct instance list)
{
    struct scan_context *scan = visitor->scan;
    uint64_t items = scan_field(scan, list.address, LIST_ITEMS),
             count = scan_field(scan, list.address, LIST_LENGTH);
    if (prepare_storage(scan, list, items, count, WORD))
        visit_items(visitor, items, count, WORD);
    return !has_moved(scan, list, scan->header_bytes + LIST_ITEMS * WORD, items, count);
}

void traverse_list(struct visitor *visitor, struct instance list)
{
    struct scan_context *scan = visitor->scan;
    read_with_retries(visitor, list, read_list);
    visit_memory(visitor, scan_field(scan, list.address, LIST_ITEMS),
                 scan_field(scan, list.address, LIST_CAPACITY), WORD);
}

void visit_entries(struct visitor *visitor, const struct entries *entries, bool has_names,
                   uint64_t guard_address)
{
    struct scan_context *scan = visitor->scan;
    has_names &= entries->count <= NAMED_ENTRIES_MAX;
    struct slot slot = guarded_slot(scan, 0, guard_address);
    for (uint64_t i = 0; i < entries->count && scan_should_continue(scan); i++) {
        uint64_t value = entry_value(&scan->python, entries, i);
        if (!value)
            continue;
        uint64_t key = entry_key(&scan->python, entries, i);
        const char *name = has_names ? identifier_of(scan, key) : NULL;
        if (!entries->values)
            visit_reference(visitor, key, NULL, name ? REFERENCE_IS_SECONDARY | REFERENCE_IS_INNER : 0);
        unsigned flags = name ? flags_of_attribute(scan, entries, name) : 0;
        slot.address = entry_value_address(entries, i);
        visitor->key = key;
        visit_slot(visitor, slot, value, flags & REFERENCE_IS_INNER ? NULL : name, flags);
        visitor->key = 0;
    }
}

static bool read_dict(struct visitor *visitor, struct instance dict)
{
    struct scan_context *scan = visitor->scan;
    uint64_t keys = scan_word(scan, dict.address + scan->layout->dict_keys);
    struct entries entries = dict_entries(&scan->python, dict.address);
    if (!entries.slots) {
        mem_reader_refresh(scan->python.reader);
        return false;
    }
    if (prepare_storage(scan, dict, entries.first_key, entries.count, entries.stride))
        visit_entries(visitor, &entries, dict.has_names, dict.address + scan->layout->dict_keys);
    return !has_moved(scan, dict, scan->layout->dict_keys, keys, entries.count);
}

void traverse_dict(struct visitor *visitor, struct instance dict)
{
    struct scan_context *scan = visitor->scan;
    read_with_retries(visitor, dict, read_dict);
    struct entries entries = dict_entries(&scan->python, dict.address);
    if (!visit_memory(visitor, entries.keys.start, entries.keys.end - entries.keys.start, 1))
        return;
    if (entries.values)
        visit_memory(visitor, entries.values, entries.capacity, WORD);
    /* An OrderedDict also has a pointer for each slot, and a separately allocated node for each item. */
    if (dict.type->shape == SHAPE_ORDERED_DICT && entries.keys.start) {
        uint64_t nodes = MIN(scan_field(scan, dict.address, DICT_LENGTH), entries.count);
        uint64_t field = dict.address + dict.type->shape_bytes - ORDER_TABLE_WORDS_FROM_END * WORD;
        visit_memory(visitor, scan_word(scan, field), MIN(scan_word(scan, field + WORD), entries.slots),
                     WORD);
        visitor->memory(visitor, (struct range){0, nodes * ORDER_NODE_BYTES});
    }
}

static bool read_set(struct visitor *visitor, struct instance set)
{
    struct scan_context *scan = visitor->scan;
    uint64_t table = scan_field(scan, set.address, SET_TABLE),
             slots = scan_field(scan, set.address, SET_MASK) + 1;
    if (prepare_storage(scan, set, table, slots, 2 * WORD))
        visit_items(visitor, table, slots, 2 * WORD);
    return !has_moved(scan, set, scan->header_bytes + SET_TABLE * WORD, table, slots);
}

void traverse_set(struct visitor *visitor, struct instance set)
{
    read_with_retries(visitor, set, read_set);
    uint64_t slots = scan_field(visitor->scan, set.address, SET_MASK) + 1;
    if (slots > SET_SMALL_SLOTS)
        visit_memory(visitor, scan_field(visitor->scan, set.address, SET_TABLE), slots, 2 * WORD);
}

void traverse_deque(struct visitor *visitor, struct instance deque)
{
    struct scan_context *scan = visitor->scan;
    uint64_t left = scan_field(scan, deque.address, DEQUE_LENGTH);
    uint64_t block = scan_field(scan, deque.address, DEQUE_FIRST_BLOCK);
    uint64_t index = scan_field(scan, deque.address, DEQUE_FIRST_INDEX) % DEQUE_BLOCK_ITEMS;
    for (;; index = 0) {
        uint64_t count = MIN(left, DEQUE_BLOCK_ITEMS - index);
        visit_memory(visitor, block, DEQUE_BLOCK_ITEMS + 2, WORD);
        visit_items(visitor, block + (1 + index) * WORD, count, WORD);
        left -= count;
        uint64_t next = scan_word(scan, block + (1 + DEQUE_BLOCK_ITEMS) * WORD);
        if (!left || scan->is_stopped)
            return;
        /*
         * Each block must link back to the one before it. A corrupt list can then loop only through its first
         * block, so these checks end every loop.
         */
        if (!next || scan_word(scan, next) != block ||
            next == scan_field(scan, deque.address, DEQUE_FIRST_BLOCK))
            break;
        block = next;
    }
    scan->stats.gaps[GAP_CHANGED]++;
}

/*
 * Up to 3.12 a SimpleQueue keeps its items in a list, which is among its type's fields. From 3.13 it has a
 * ring buffer.
 */
void traverse_queue(struct visitor *visitor, struct instance queue)
{
    struct scan_context *scan = visitor->scan;
    uint64_t items = scan_field(scan, queue.address, QUEUE_ITEMS),
             capacity = scan_field(scan, queue.address, QUEUE_CAPACITY);
    uint64_t first = scan_field(scan, queue.address, QUEUE_NEXT_OUT),
             count = scan_field(scan, queue.address, QUEUE_LENGTH);
    if (scan->layout->minor < 13 || first >= capacity || count > capacity ||
        !visit_memory(visitor, items, capacity, WORD))
        return;
    uint64_t before_end = MIN(count, capacity - first);
    visit_items(visitor, items + first * WORD, before_end, WORD);
    visit_items(visitor, items, count - before_end, WORD);
}
