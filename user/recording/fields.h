/* The members of a structure as the keys of a recording's comment, and back. What is read is checked. */
#pragma once

#include "base/json.h"
#include "profile/snapshot.h"

/* No figure in a recording is larger, so sums of them cannot overflow. */
#define FIGURE_MAX (1LL << 52)

/* Sums of recordings can be larger, and what is written must read again. */
static inline int64_t recordable(int64_t figure)
{
    return CLAMP(figure, -FIGURE_MAX, FIGURE_MAX);
}

/* Adds each field of `owner` to `object` under its recording key. Numbers are clamped to the readable range.
 */
void write_fields(json_object *object, const struct schema_field *schema, const void *owner);

/*
 * Sets each field of `owner` from `object`. A field whose key is missing gets its default, and keys that the
 * schema lacks are ignored. Texts are copied into `snapshot`. Returns false if `object` is not a JSON object,
 * or if a value is null, of the wrong type or out of range; `owner` may then be partly set.
 */
bool read_fields(json_object *object, const struct schema_field *schema, void *owner,
                 struct snapshot *snapshot);

/* Its "location" and "kind". `ids` gives each frame's location, and `frames` are the locations in order. */
void write_line_key(json_object *object, struct line_key key, GHashTable *ids);
bool read_line_key(json_object *object, const GPtrArray *frames, struct line_key *key);

/* Four integers for each point: its end in milliseconds, then its low, mean and high. */
json_object *json_series(const GArray *series);

bool read_integer(json_object *value, int64_t *integer);

/* These return NULL if the key is missing, or is not such a thing. */
json_object *typed_member(json_object *object, const char *key, json_type type);
const char *text_member(json_object *object, const char *key);
GArray *read_series(json_object *object, const char *key);
