#include "report/schema_json.h"

#include <string.h>

static bool is_unset(const struct schema_field *field, const void *value)
{
    switch (field->type) {
    case FIELD_INTEGER:
        return *(const int64_t *)value <= field->default_value;
    case FIELD_REAL:
        return *(const double *)value <= (double)field->default_value;
    case FIELD_TEXT:
        return !*(const char *const *)value || !**(const char *const *)value;
    default:
        return false;
    }
}

static void add_value(json_object *object, const char *key, const struct schema_field *field,
                      const void *value)
{
    if (field->json_flags & JSON_NULL_IF_UNSET && is_unset(field, value))
        json_object_object_add(object, key, NULL);
    else if (field->type == FIELD_INTEGER)
        json_object_object_add(object, key, json_object_new_int64(*(const int64_t *)value));
    else if (field->type == FIELD_REAL && field->json_flags & JSON_ROUNDED)
        json_add_integer(object, key, *(const double *)value);
    else if (field->type == FIELD_REAL)
        json_add_real(object, key, *(const double *)value);
    else if (field->type == FIELD_FLAG)
        json_object_object_add(object, key, json_object_new_boolean(*(const bool *)value));
    else
        json_add_text(object, key, *(const char *const *)value);
}

static void add_field(json_object *object, const struct schema_field *field, const void *owner)
{
    const char *key = *field->json_key ? field->json_key : field->key, *dot = strchr(key, '.');
    json_object *parent = object;
    if (dot) {
        g_autofree char *parent_key = g_strndup(key, dot - key);
        if (!json_object_object_get_ex(object, parent_key, &parent))
            parent = json_add_object(object, parent_key);
    }
    if (parent)
        add_value(parent, dot ? dot + 1 : key, field, field_address(field, owner));
}

void json_add_fields(json_object *object, const struct schema_field *schema, const void *owner)
{
    for (const struct schema_field *field = schema; field->key; field++) {
        if (field->json_key)
            add_field(object, field, owner);
    }
}

void json_add_fields_with(json_object *object, const struct schema_field *schema, const void *owner,
                          enum json_flag flag)
{
    for (const struct schema_field *field = schema; field->key; field++) {
        if (field->json_key && field->json_flags & flag)
            add_field(object, field, owner);
    }
}

void json_reserve_keys(json_object *object, const char *keys)
{
    g_auto(GStrv) list = g_strsplit(keys, " ", 0);
    for (char **key = list; *key; key++)
        json_object_object_add(object, *key, NULL);
}
