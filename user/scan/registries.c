#include "scan/registries.h"

#include "python/dicts.h"
#include "scan/containers.h"

/* The array of callbacks starts with 32 slots, and grows by 16. */
#define CALLBACK_SLOTS_MIN 32
#define CALLBACK_SLOTS_STEP 16
/* How many items must look right before a table is accepted. */
#define CHECKED_ITEMS 8
/* An interpreter has interned more strings than this by the time it has started. */
#define INTERNED_STRINGS_MIN 256

static const struct root atexit_root = {"[atexit callbacks]", .expression = "atexit callbacks"};
static const struct root interned_root = {"[interned strings]", .expression = "interned strings"};

/* Returns whether these three words are a function, a tuple of arguments, and the keyword arguments if any.
 */
static bool is_callback(struct scan_context *scan, uint64_t words)
{
    uint64_t keywords = scan_word(scan, words + 2 * WORD);
    return type_if_object(scan, scan_word(scan, words)) &&
           has_shape(scan, scan_word(scan, words + WORD), SHAPE_TUPLE) &&
           (!keywords || scan_is_static(scan, keywords) || has_shape(scan, keywords, SHAPE_DICT));
}

/* The slot of a callback that has been unregistered is NULL. */
static bool is_callback_array(struct scan_context *scan, uint64_t array, uint32_t count)
{
    unsigned found = 0;
    for (uint32_t i = 0; i < count && found < CHECKED_ITEMS && scan_should_continue(scan); i++) {
        uint64_t callback = scan_word(scan, array + i * WORD);
        if (callback && !is_callback(scan, callback))
            return false;
        found += callback != 0;
    }
    return found;
}

/* The interpreter has a pointer to the array, then the number of callbacks and of slots as two ints. */
void registries_visit_atexit_array(struct walk *walk, struct range area)
{
    struct scan_context *scan = walk->scan;
    for (uint64_t at = area.start; at + 2 * WORD <= area.end && scan_should_continue(scan); at += WORD) {
        uint64_t array = scan_word(scan, at), sizes = scan_word(scan, at + WORD);
        uint32_t count = sizes, slots = sizes >> 32;
        if (!count || count > slots || slots < CALLBACK_SLOTS_MIN || slots % CALLBACK_SLOTS_STEP ||
            slots - count > CALLBACK_SLOTS_MIN || array % WORD ||
            !mem_reader_is_mapped(scan->python.reader, (struct range){array, array + slots * WORD}) ||
            !is_callback_array(scan, array, count))
            continue;
        struct root root = atexit_root;
        root.count_address = at + WORD;
        uint32_t path = path_tree_add_root(walk->paths, root, false);
        struct visitor *visitor = walk_from(walk, path);
        for (uint32_t i = 0; i < count && scan_should_continue(scan); i++) {
            uint64_t callback = scan_word(scan, array + i * WORD);
            for (int word = 0; callback && word < 3; word++)
                visit_word(visitor, scan_word(scan, callback + word * WORD), NULL, 0);
        }
        struct path_contents *contents = walk_contents(walk, path);
        contents->length = contents->longest_length = count;
        contents->full_bytes += count * 5ULL * WORD; /* a slot, and a block for the three words */
        return;
    }
}

/* From 3.14 the callbacks are a list of tuples. The oldest come last, and are checked. */
static bool is_atexit_list(struct scan_context *scan, uint64_t list)
{
    if (scan->layout->minor < 14 || !has_shape(scan, list, SHAPE_LIST))
        return false;
    mem_reader_refresh(scan->python.reader);
    uint64_t count = scan_field(scan, list, 0);
    for (uint64_t i = count - MIN(count, CHECKED_ITEMS); i < count; i++) {
        uint64_t item = scan_word(scan, scan_field(scan, list, LIST_ITEMS) + i * WORD);
        const struct type *type = type_if_object(scan, item);
        if (!type || type->shape != SHAPE_TUPLE || scan_field(scan, item, 0) != 3 ||
            !is_callback(scan, item + type->shape_bytes))
            return false;
    }
    return count;
}

/* The table of interned strings maps each string to itself. */
static bool is_interned_table(struct scan_context *scan, uint64_t dict)
{
    struct entries entries = entries_if_dict(scan, dict);
    for (uint64_t i = 0; i < MIN(entries.count, CHECKED_ITEMS); i++) {
        uint64_t value = entry_value(&scan->python, &entries, i);
        if (value && (value != entry_key(&scan->python, &entries, i) || !has_shape(scan, value, SHAPE_STR)))
            return false;
    }
    return entries.count >= INTERNED_STRINGS_MIN;
}

bool registries_visit_object(struct walk *walk, uint64_t word)
{
    const struct root *root = is_atexit_list(walk->scan, word)      ? &atexit_root
                              : is_interned_table(walk->scan, word) ? &interned_root
                                                                    : NULL;
    if (root)
        visit_word(walk_from(walk, path_tree_add_root(walk->paths, *root, false)), word, NULL, 0);
    return root != NULL;
}
