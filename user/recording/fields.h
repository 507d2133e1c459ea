/*
 * Converts schema fields, series and line keys to and from the JSON in a recording's metadata. A recording is
 * untrusted input, so every value that is read is checked. Any thread may call these functions.
 */
#pragma once

#include "base/json.h"
#include "profile/snapshot.h"

/* No integer in a recording has a larger magnitude, so sums of many cannot overflow. */
#define RECORDED_INTEGER_MAX (1LL << 52)

/* Clamps a value to that range. A merge can exceed it, and whatever is written must be readable again. */
static inline int64_t recordable(int64_t value)
{
    return CLAMP(value, -RECORDED_INTEGER_MAX, RECORDED_INTEGER_MAX);
}

/*
 * Adds each field of `owner` to `object` under its recording key. Numbers are clamped to the range that can
 * be read back.
 */
void write_fields(json_object *object, const struct schema_field *schema, const void *owner);

/*
 * Sets each field of `owner` from `object`. A field whose key is missing gets its default, and keys that the
 * schema lacks are ignored. Texts are copied into `snapshot`. Returns false if `object` is not a JSON object,
 * or if a value is null, of the wrong type or out of range; `owner` may then be partly set.
 */
bool read_fields(json_object *object, const struct schema_field *schema, void *owner,
                 struct snapshot *snapshot);

/* Adds the keys "location" and "kind". `ids` maps each frame to its pprof location id; no frame is 0. */
void write_line_key(json_object *object, struct line_key key, GHashTable *ids);

/*
 * Reads those keys. `frames` has the frame of location N at index N - 1. Returns false if they are invalid.
 */
bool read_line_key(json_object *object, const GPtrArray *frames, struct line_key *key);

/*
 * Returns a new JSON array with four integers for each point: end_ms, low, mean and high. The caller owns it.
 */
json_object *json_series(const GArray *series);

/*
 * Returns the series under `key`, which the caller frees. Returns NULL if the key is missing, or if the value
 * is not 1 to SERIES_POINTS_MAX points in order of time.
 */
GArray *read_series(json_object *object, const char *key);

/* Stores a JSON value in `integer`. Returns false if it is not an integer within RECORDED_INTEGER_MAX. */
bool read_integer(json_object *value, int64_t *integer);

/* These return a member that `object` owns, or NULL if the key is missing or its value has another type. */
json_object *typed_member(json_object *object, const char *key, json_type type);
const char *text_member(json_object *object, const char *key);
