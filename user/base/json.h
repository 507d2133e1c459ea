/* Helpers that build json-c values. */
#pragma once

#include <glib.h>
#include <json.h>

G_DEFINE_AUTOPTR_CLEANUP_FUNC(json_object, json_object_put)

/* As append_printable has it; null for NULL. */
json_object *json_text(const char *text);
void json_add_text(json_object *object, const char *key, const char *text);
void json_add_texts(json_object *object, const char *key, char *const *texts);
/* Frees the text. */
void json_add_sentence(json_object *object, const char *key, char *taken);

void json_add_integer(json_object *object, const char *key, double value);
void json_add_real(json_object *object, const char *key, double value);

/* Each returns the new, empty member. */
json_object *json_add_object(json_object *parent, const char *key);
json_object *json_add_array(json_object *parent, const char *key);
json_object *json_append_object(json_object *array);

/* On one line. It lives as long as the value. */
const char *json_compact(json_object *value);
