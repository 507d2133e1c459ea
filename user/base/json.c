#include "base/json.h"

#include <math.h>

#include "base/text.h"

json_object *json_text(const char *text)
{
    if (!text)
        return NULL;
    g_autoptr(GString) printable = g_string_new(NULL);
    append_printable(printable, text, "");
    return json_object_new_string(printable->str);
}

json_object *json_add_object(json_object *parent, const char *key)
{
    json_object *member = json_object_new_object();
    json_object_object_add(parent, key, member);
    return member;
}

json_object *json_add_array(json_object *parent, const char *key)
{
    json_object *member = json_object_new_array();
    json_object_object_add(parent, key, member);
    return member;
}

json_object *json_append_object(json_object *array)
{
    json_object *member = json_object_new_object();
    json_object_array_add(array, member);
    return member;
}

const char *json_compact(json_object *value)
{
    return json_object_to_json_string_ext(value, JSON_C_TO_STRING_PLAIN | JSON_C_TO_STRING_NOSLASHESCAPE);
}

void json_add_text(json_object *object, const char *key, const char *text)
{
    json_object_object_add(object, key, json_text(text));
}

void json_add_texts(json_object *object, const char *key, char *const *texts)
{
    json_object *list = json_add_array(object, key);
    for (; *texts; texts++)
        json_object_array_add(list, json_text(*texts));
}

void json_add_owned_text(json_object *object, const char *key, char *text)
{
    json_add_text(object, key, text);
    g_free(text);
}

void json_add_integer(json_object *object, const char *key, double value)
{
    json_object_object_add(object, key, json_object_new_int64(llround(value)));
}

void json_add_real(json_object *object, const char *key, double value)
{
    g_autofree char *digits = g_strdup_printf("%.3f", value);
    json_object_object_add(object, key, json_object_new_double_s(value, digits));
}
