/*
 * Helpers that build json-c values. An object or array owns everything that is added to it. json-c is not
 * thread-safe: one thread at a time may use each tree of values.
 */
#pragma once

#include <glib.h>
#include <json.h>

G_DEFINE_AUTOPTR_CLEANUP_FUNC(json_object, json_object_put)

/*
 * Returns a new JSON string of `text`, escaped by append_printable(), which the caller owns. If `text` is
 * NULL it returns NULL, which is how json-c represents null.
 */
json_object *json_text(const char *text);

/* Adds json_text(text) to the object. */
void json_add_text(json_object *object, const char *key, const char *text);

/* Adds an array of the strings in `texts`, which ends with NULL. */
void json_add_texts(json_object *object, const char *key, char *const *texts);

/* Like json_add_text(), and then frees `text` with g_free(). */
void json_add_owned_text(json_object *object, const char *key, char *text);

/* Adds `value`, rounded to the nearest integer. */
void json_add_integer(json_object *object, const char *key, double value);

/* Adds `value`, which is printed with three decimals. */
void json_add_real(json_object *object, const char *key, double value);

/*
 * Each of these adds an empty object or array to its first argument, and returns it for the caller to fill.
 */
json_object *json_add_object(json_object *parent, const char *key);
json_object *json_add_array(json_object *parent, const char *key);
json_object *json_append_object(json_object *array);

/*
 * Returns the value as JSON on one line. The value owns the text, which is valid until the value is freed or
 * serialised again.
 */
const char *json_compact(json_object *value);
