/*
 * Field tables. A schema lists the scalar members of one struct, and says for each how it is named in
 * recordings and in the JSON report, how it is combined when runs are merged, and what --base does to it.
 * recording/fields, report/schema_json, profile/merge and profile/difference all work from these tables. Each
 * table is in the .c file of the module that declares its struct.
 *
 * To record one more value, add the struct member and one row. The format version does not change, because a
 * reader gives a missing key its default and ignores a key that it does not know. The keys of existing rows
 * are frozen, like those in keys.c.
 *
 * The tables are constant. Any thread may call these functions on structs that no other thread is using.
 */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include <glib.h>

enum field_type {
    FIELD_INTEGER, /* int64_t, or a uint64_t that stays below 2^63 */
    FIELD_REAL,    /* double; never negative */
    FIELD_FLAG,    /* bool */
    FIELD_TEXT,    /* const char *; NULL is recorded as "" */
};

/* How the values of several runs or processes become one. */
enum merge_rule {
    MERGE_NONE, /* schema_merge() skips the field; the caller may have a rule of its own */
    MERGE_SUM,
    MERGE_MAX,
    MERGE_QUADRATURE, /* the root of the sum of squares, for independent standard errors */
    MERGE_ANY,        /* a flag that is set if it is set in any part */
    MERGE_ALL,        /* a flag that is set if it is set in every part */
    MERGE_COMMON,     /* a text that is kept if all parts agree on it, and is "" otherwise */
};

/* What the --base snapshot does to the value in the later snapshot. */
enum base_rule {
    BASE_NONE, /* schema_subtract() skips the field; the caller may have a rule of its own */
    BASE_SUBTRACT,
    BASE_SUBTRACT_TO_ZERO, /* the result is never negative */
    BASE_MERGE,            /* the merge rule applies, for a value that describes the quality of both */
};

enum json_flag {
    JSON_NULL_IF_UNSET = 1, /* null for an empty text, and for a number that is not above its default */
    JSON_ROUNDED = 2,       /* a real that the report gives as an integer */
    JSON_ALSO_FOR_GPU = 4,  /* a field of struct snapshot that the "gpu" object repeats */
};

/* One row of a schema. A schema is an array of rows that ends with {0}. */
struct schema_field {
    int64_t default_value; /* of a number or flag that a recording lacks; a text defaults to "" */
    size_t offset;
    const char *key; /* in recordings */
    /* In the JSON report: SAME_KEY, another key, "parent.key" for a nested object, or NULL for none. */
    const char *json_key;
    enum merge_rule merge;
    enum base_rule base;
    unsigned json_flags; /* of enum json_flag */
    enum field_type type;
};

#define SAME_KEY ""

/*
 * Makes the row for a member of `struct owner`. The other arguments initialize struct schema_field from `key`
 * on. The type comes from the member's declaration, and a member of an unsupported type does not compile.
 */
/* clang-format off */
#define FIELD(owner, member, ...) \
    {.type = _Generic(((struct owner *)NULL)->member, int64_t: FIELD_INTEGER, uint64_t: FIELD_INTEGER, \
                      double: FIELD_REAL, bool: FIELD_FLAG, const char *: FIELD_TEXT), \
     .offset = offsetof(struct owner, member), __VA_ARGS__}
/* clang-format on */

/* Returns the address of a field in the struct that its schema describes. */
static inline void *field_address(const struct schema_field *field, const void *owner)
{
    return (char *)owner + field->offset;
}

/*
 * Merges `part` into `whole` by each field's merge rule. If `is_first` is true, the fields that have a rule
 * are copied instead. A zeroed `whole` needs no first part unless the schema uses MERGE_ALL or MERGE_COMMON.
 * Texts are copied into `texts`, which may be NULL if no text field has a rule.
 */
void schema_merge(const struct schema_field *schema, void *whole, const void *part, bool is_first,
                  GStringChunk *texts);

/* Takes `base` away from `later` by each field's base rule. */
void schema_subtract(const struct schema_field *schema, void *later, const void *base);

/* Replaces each text field of `owner` with a copy that `texts` owns. NULL stays NULL. */
void schema_keep_texts(const struct schema_field *schema, void *owner, GStringChunk *texts);
