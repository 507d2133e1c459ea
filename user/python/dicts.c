#include "python/dicts.h"

#include <string.h>

#include "python/objects.h"

/* A hash table that claims to be larger than this is taken for garbage. */
#define SLOTS_LOG2_MAX 36
/* CPython's SHARED_KEYS_MAX_SIZE. */
#define SHARED_KEYS_MAX 30

/*
 * The header of a PyDictKeysObject up to 3.10. The hash table of indices follows it, and then the entries,
 * each of which is (hash, key, value).
 */
struct keys_3_8 {
    uint64_t references, slots, lookup, usable, count;
};

/* The same from 3.11. Unless `kind` is 0 (DICT_KEYS_GENERAL), all keys are strs and entries have no hash. */
struct keys_3_11 {
    uint64_t references;
    uint8_t slots_log2, index_bytes_log2, kind;
    uint32_t version;
    uint64_t usable, count;
};

/* Reads a PyDictKeysObject as a combined table, and checks that its sizes are consistent. */
static struct entries key_entries(const struct interpreter *python, uint64_t keys)
{
    struct entries entries = {0};
    uint64_t references = 0, start = 0;
    struct keys_3_8 older;
    struct keys_3_11 newer;
    if (python->layout->minor <= 10 && interpreter_read(python, keys, &older, sizeof(older))) {
        uint64_t index_width = older.slots <= UINT8_MAX    ? 1
                               : older.slots <= UINT16_MAX ? 2
                               : older.slots <= UINT32_MAX ? 4
                                                           : 8;
        entries = (struct entries){.stride = 3 * WORD, .count = older.count, .slots = older.slots};
        references = older.references;
        start = keys + sizeof(older) + older.slots * index_width;
    } else if (python->layout->minor > 10 && interpreter_read(python, keys, &newer, sizeof(newer)) &&
               newer.slots_log2 <= SLOTS_LOG2_MAX && newer.index_bytes_log2 - newer.slots_log2 + 0U <= 3) {
        entries = (struct entries){
            .stride = (newer.kind ? 2 : 3) * WORD, .count = newer.count, .slots = 1ULL << newer.slots_log2};
        references = newer.references;
        start = keys + sizeof(newer) + (1ULL << newer.index_bytes_log2);
    }
    entries.capacity = entries.slots * 2 / 3; /* USABLE_FRACTION */
    if (!references || entries.slots >> SLOTS_LOG2_MAX || entries.slots & (entries.slots - 1) ||
        entries.count > entries.capacity)
        return (struct entries){0};
    entries.first_key = start + entries.stride - 2 * WORD;
    if (references == 1)
        entries.keys = (struct range){keys, start + entries.capacity * entries.stride};
    return entries;
}

/* Pairs the keys with a separate array of values. If `values` is 0, the table is a combined one. */
static struct entries split_entries(const struct interpreter *python, uint64_t keys, uint64_t values)
{
    struct entries entries = key_entries(python, keys);
    if (!values || !entries.slots)
        return entries;
    entries.values = values + python->layout->values_items;
    if (python->layout->minor > 10) {
        uint64_t usable = interpreter_word(python, keys + offsetof(struct keys_3_11, usable));
        entries.capacity = MIN(entries.count + usable, SHARED_KEYS_MAX);
    }
    return entries;
}

struct entries dict_entries(const struct interpreter *python, uint64_t dict)
{
    return split_entries(python, interpreter_word(python, dict + python->layout->dict_keys),
                         interpreter_word(python, dict + python->layout->dict_values));
}

/*
 * Each version keeps the values in a different place (see _PyObject_GetDictPtr and pycore_object.h):
 * - 3.11 has a pointer to them before the object, next to the pointer to the dict.
 * - 3.12 has one word for both pointers, whose low bit is set if it points to values.
 * - From 3.13, the values follow the object inline.
 */
struct attributes managed_attributes(const struct interpreter *python, uint64_t object, uint64_t type)
{
    const struct python_layout *layout = python->layout;
    uint64_t dict = interpreter_word(python, object - (layout->is_free_threaded ? 1 : 3) * WORD);
    uint64_t values = 0;
    if (layout->minor == 11)
        values = interpreter_word(python, object - 4 * WORD);
    else if (layout->minor == 12)
        values = dict & 1 ? dict + 1 : 0;
    else if (!dict && interpreter_word(python, type + layout->type_flags) & TYPE_HAS_INLINE_VALUES)
        values = object + interpreter_word(python, type + layout->type_basic_size);
    if (!values)
        return (struct attributes){.dict = dict};
    return (struct attributes){
        .entries = split_entries(python, interpreter_word(python, type + layout->type_shared_keys), values)};
}

struct entries instance_entries(const struct interpreter *python, uint64_t object)
{
    const struct python_layout *layout = python->layout;
    uint64_t type = interpreter_word(python, object + layout->frames.object_type);
    if (layout->minor <= 10)
        return dict_entries(
            python,
            interpreter_word(python, object + interpreter_word(python, type + layout->type_dict_offset)));
    struct attributes attributes = managed_attributes(python, object, type);
    return attributes.dict ? dict_entries(python, attributes.dict) : attributes.entries;
}

uint64_t entries_find(const struct interpreter *python, const struct entries *entries, const char *key,
                      uint64_t limit)
{
    for (uint64_t i = 0; i < MIN(entries->count, limit); i++) {
        uint64_t str = entry_key(python, entries, i);
        if (interpreter_word(python, str + text_length_offset(&python->layout->frames)) != strlen(key))
            continue;
        g_autofree char *text = read_str(python, (struct object){.address = str});
        if (g_strcmp0(text, key) == 0)
            return entry_value(python, entries, i);
    }
    return 0;
}
