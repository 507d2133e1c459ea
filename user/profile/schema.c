#include "profile/schema.h"

#include <assert.h>
#include <math.h>
#include <string.h>

static const size_t type_bytes[] = {
    [FIELD_INTEGER] = sizeof(int64_t),
    [FIELD_REAL] = sizeof(double),
    [FIELD_FLAG] = sizeof(bool),
    [FIELD_TEXT] = sizeof(const char *),
};

static int64_t merge_integers(enum merge_rule rule, int64_t a, int64_t b)
{
    assert(rule == MERGE_SUM || rule == MERGE_MAX);
    return rule == MERGE_SUM ? a + b : MAX(a, b);
}

static double merge_reals(enum merge_rule rule, double a, double b)
{
    assert(rule == MERGE_SUM || rule == MERGE_MAX || rule == MERGE_QUADRATURE);
    return rule == MERGE_SUM ? a + b : rule == MERGE_MAX ? fmax(a, b) : hypot(a, b);
}

static bool merge_flags(enum merge_rule rule, bool a, bool b)
{
    assert(rule == MERGE_ANY || rule == MERGE_ALL);
    return rule == MERGE_ANY ? a || b : a && b;
}

static void merge_field(const struct schema_field *field, void *whole, const void *part)
{
    switch (field->type) {
    case FIELD_INTEGER:
        *(int64_t *)whole = merge_integers(field->merge, *(int64_t *)whole, *(const int64_t *)part);
        break;
    case FIELD_REAL:
        *(double *)whole = merge_reals(field->merge, *(double *)whole, *(const double *)part);
        break;
    case FIELD_FLAG:
        *(bool *)whole = merge_flags(field->merge, *(bool *)whole, *(const bool *)part);
        break;
    case FIELD_TEXT:
        assert(field->merge == MERGE_COMMON);
        if (g_strcmp0(*(const char **)whole, *(const char *const *)part) != 0)
            *(const char **)whole = "";
        break;
    }
}

static void keep_text(const char **text, GStringChunk *texts)
{
    if (*text)
        *text = g_string_chunk_insert_const(texts, *text);
}

void schema_merge(const struct schema_field *schema, void *whole, const void *part, bool is_first,
                  GStringChunk *texts)
{
    for (const struct schema_field *field = schema; field->key; field++) {
        if (field->merge == MERGE_NONE)
            continue;
        void *value = field_address(field, whole);
        if (!is_first) {
            merge_field(field, value, field_address(field, part));
            continue;
        }
        memcpy(value, field_address(field, part), type_bytes[field->type]);
        if (field->type == FIELD_TEXT)
            keep_text(value, texts);
    }
}

static void subtract_field(const struct schema_field *field, void *later, const void *base)
{
    assert(field->type == FIELD_INTEGER || field->type == FIELD_REAL);
    bool stops_at_zero = field->base == BASE_SUBTRACT_TO_ZERO;
    if (field->type == FIELD_INTEGER) {
        int64_t rest = *(int64_t *)later - *(const int64_t *)base;
        *(int64_t *)later = stops_at_zero ? MAX(rest, 0) : rest;
    } else {
        double rest = *(double *)later - *(const double *)base;
        *(double *)later = stops_at_zero ? fmax(rest, 0) : rest;
    }
}

void schema_subtract(const struct schema_field *schema, void *later, const void *base)
{
    for (const struct schema_field *field = schema; field->key; field++) {
        if (field->base == BASE_MERGE)
            merge_field(field, field_address(field, later), field_address(field, base));
        else if (field->base != BASE_NONE)
            subtract_field(field, field_address(field, later), field_address(field, base));
    }
}

void schema_keep_texts(const struct schema_field *schema, void *owner, GStringChunk *texts)
{
    for (const struct schema_field *field = schema; field->key; field++) {
        if (field->type == FIELD_TEXT)
            keep_text(field_address(field, owner), texts);
    }
}
