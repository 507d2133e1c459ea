#include "scan/containers.h"

#include "page_sampler.h"

/* More attributes than this are data, and their keys are values. */
#define NAMED_ENTRIES_MAX 16384
/* A container of more items, or a named one, is read again if it has been resized meanwhile. */
#define QUICK_ITEMS_MAX 256
#define TRIES_MAX 4

/* The fields of each, counted from the end of the header. */
enum {
    LIST_LENGTH,
    LIST_ITEMS,
    LIST_CAPACITY
};
enum {
    DICT_LENGTH
};
enum {
    SET_MASK = 2,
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

#define SET_SMALL_SLOTS 8
/* A block of a deque is a link, the items, and a link to the next. */
#define DEQUE_BLOCK_ITEMS 64
#define ORDER_NODE_BYTES (4 * WORD)

void visit_items(struct visitor *visitor, uint64_t start, uint64_t count, uint64_t stride)
{
    for (uint64_t i = 0; i < count && scan_goes_on(visitor->scan); i++)
        visit_reference(visitor, scan_word(visitor->scan, start + i * stride), NULL, 0);
}

/* The copy of a named container's storage must be newer than that of the pointer to it. */
static bool open_storage(struct scan_context *scan, struct instance container, uint64_t start, uint64_t count,
                         uint64_t stride)
{
    if (!scan_has_room(scan, start, count, stride))
        return false;
    uint64_t bytes = container.is_named ? MIN(count, QUICK_ITEMS_MAX) * stride : 0;
    for (uint64_t page = start & -(uint64_t)PAGE_BYTES; bytes && page < start + bytes; page += PAGE_BYTES)
        mem_reader_forget(scan->python.reader, page);
    return true;
}

/* Whether the container no longer has the storage that was just read. */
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

/* `read` visits what there is now, and returns whether it stayed there. */
static void read_steadily(struct visitor *visitor, struct instance container,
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
    if (scan_has_room(visitor->scan, items, count, WORD))
        visit_items(visitor, items, count, WORD);
}

static bool read_list(struct visitor *visitor, struct instance list)
{
    struct scan_context *scan = visitor->scan;
    uint64_t items = scan_field(scan, list.address, LIST_ITEMS),
             count = scan_field(scan, list.address, LIST_LENGTH);
    if (open_storage(scan, list, items, count, WORD))
        visit_items(visitor, items, count, WORD);
    return !has_moved(scan, list, scan->header_bytes + LIST_ITEMS * WORD, items, count);
}

void traverse_list(struct visitor *visitor, struct instance list)
{
    struct scan_context *scan = visitor->scan;
    read_steadily(visitor, list, read_list);
    visit_memory(visitor, scan_field(scan, list.address, LIST_ITEMS),
                 scan_field(scan, list.address, LIST_CAPACITY), WORD);
}

void visit_entries(struct visitor *visitor, const struct entries *entries, bool has_names)
{
    struct scan_context *scan = visitor->scan;
    has_names &= entries->count <= NAMED_ENTRIES_MAX;
    for (uint64_t i = 0; i < entries->count && scan_goes_on(scan); i++) {
        uint64_t value = entry_value(&scan->python, entries, i);
        if (!value)
            continue;
        uint64_t key = entry_key(&scan->python, entries, i);
        const char *name = has_names ? name_in(scan, key) : NULL;
        if (!entries->values)
            visit_reference(visitor, key, NULL, name ? REFERENCE_IS_MINOR | REFERENCE_IS_INNER : 0);
        visit_reference(visitor, value, name, 0);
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
    if (open_storage(scan, dict, entries.first_key, entries.count, entries.stride))
        visit_entries(visitor, &entries, dict.has_names);
    return !has_moved(scan, dict, scan->layout->dict_keys, keys, entries.count);
}

void traverse_dict(struct visitor *visitor, struct instance dict)
{
    struct scan_context *scan = visitor->scan;
    read_steadily(visitor, dict, read_dict);
    struct entries entries = dict_entries(&scan->python, dict.address);
    if (!visit_memory(visitor, entries.keys.start, entries.keys.end - entries.keys.start, 1))
        return;
    if (entries.values)
        visit_memory(visitor, entries.values, entries.capacity, WORD);
    if (dict.type->shape == SHAPE_ORDERED_DICT && entries.keys.start) {
        uint64_t nodes = MIN(scan_field(scan, dict.address, DICT_LENGTH), entries.count);
        visitor->memory(visitor, (struct range){0, entries.slots * WORD + nodes * ORDER_NODE_BYTES});
    }
}

static bool read_set(struct visitor *visitor, struct instance set)
{
    struct scan_context *scan = visitor->scan;
    uint64_t table = scan_field(scan, set.address, SET_TABLE),
             slots = scan_field(scan, set.address, SET_MASK) + 1;
    if (open_storage(scan, set, table, slots, 2 * WORD))
        visit_items(visitor, table, slots, 2 * WORD);
    return !has_moved(scan, set, scan->header_bytes + SET_TABLE * WORD, table, slots);
}

void traverse_set(struct visitor *visitor, struct instance set)
{
    read_steadily(visitor, set, read_set);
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
        /* No chain of garbage that has links in both directions leads back into itself. */
        if (!next || scan_word(scan, next) != block ||
            next == scan_field(scan, deque.address, DEQUE_FIRST_BLOCK))
            break;
        block = next;
    }
    scan->stats.gaps[GAP_CHANGED]++;
}

/* It has a list up to 3.12, and then a ring. */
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
