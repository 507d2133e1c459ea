/*
 * Locates the entries of a dict and the attributes of an instance in the target, for every supported version
 * of CPython.
 *
 * The target keeps running, so any read may return garbage. A function that finds an inconsistent table
 * returns a zeroed struct entries, which has no entries. Nothing here allocates memory for the caller.
 * python/interpreter.h gives the threading rule.
 */
#pragma once

#include "python/interpreter.h"

/* Bits of tp_flags. */
#define TYPE_HAS_INLINE_VALUES (1UL << 2)     /* Py_TPFLAGS_INLINE_VALUES, from 3.13 */
#define TYPE_HAS_MANAGED_WEAK_LIST (1UL << 3) /* Py_TPFLAGS_MANAGED_WEAKREF, from 3.12 */
#define TYPE_HAS_MANAGED_DICT (1UL << 4)      /* Py_TPFLAGS_MANAGED_DICT, from 3.11 */

/*
 * Where the keys and values of one table are in the target. A combined table stores each value after its key.
 * A split table shares its keys with the other instances of a class, and has a separate array of values.
 */
struct entries {
    uint64_t first_key; /* the address of the first entry's key */
    uint64_t stride;    /* bytes from one key to the next */
    uint64_t count;     /* entries, including deleted and unset ones, whose value is 0 */
    uint64_t values;    /* the address of a split table's values; 0 in a combined table */
    struct range keys;  /* the memory of the PyDictKeysObject; empty if it is shared */
    uint64_t slots;     /* the size of the hash table; 0 if the table could not be read */
    uint64_t capacity;  /* entries that fit without a resize */
};

/* Returns the entries of the dict at this address. */
struct entries dict_entries(const struct interpreter *python, uint64_t dict);

/*
 * The attributes of an instance. From 3.11, an instance may have no dict object, and only an array of values
 * that goes with the shared keys of its class.
 */
struct attributes {
    uint64_t dict;          /* the address of its __dict__, or 0 */
    struct entries entries; /* set only if `dict` is 0 */
};

/* Returns the attributes of an instance whose type, at the address `type`, has TYPE_HAS_MANAGED_DICT. */
struct attributes managed_attributes(const struct interpreter *python, uint64_t object, uint64_t type);

/* Returns the attributes of an instance of an ordinary Python class, whether or not it has a dict object. */
struct entries instance_entries(const struct interpreter *python, uint64_t object);

/* Returns the address of an entry's key, or 0 if it cannot be read. */
static inline uint64_t entry_key(const struct interpreter *python, const struct entries *entries,
                                 uint64_t index)
{
    return interpreter_word(python, entries->first_key + index * entries->stride);
}

/* Returns the address of the word that points to an entry's value. */
static inline uint64_t entry_value_address(const struct entries *entries, uint64_t index)
{
    return entries->values ? entries->values + index * WORD
                           : entries->first_key + index * entries->stride + WORD;
}

/* Returns the address of an entry's value, or 0 if the entry is empty or cannot be read. */
static inline uint64_t entry_value(const struct interpreter *python, const struct entries *entries,
                                   uint64_t index)
{
    return interpreter_word(python, entry_value_address(entries, index));
}

/*
 * Searches the first `limit` entries for a str key that equals `key`, which must be ASCII. Returns the
 * address of its value, or 0 if there is none.
 */
uint64_t entries_find(const struct interpreter *python, const struct entries *entries, const char *key,
                      uint64_t limit);
