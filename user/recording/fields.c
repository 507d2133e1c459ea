#include "recording/fields.h"

#include "base/text.h"

#define END_MS_MAX (1LL << 40)
/* Between these, no product or quotient of a few is infinite. Less than the least is read as 0. */
#define REAL_MIN 1e-36
#define REAL_MAX 1e36
#define POINT_FIELDS 4

static double recordable_real(double real)
{
    return real > 0 ? CLAMP(real, REAL_MIN, REAL_MAX) : 0;
}

static json_object *field_value(enum field_type type, const void *place)
{
    switch (type) {
    case FIELD_INTEGER:
        return json_object_new_int64(recordable(*(const int64_t *)place));
    case FIELD_REAL:
        return json_object_new_double(recordable_real(*(const double *)place));
    case FIELD_FLAG:
        return json_object_new_boolean(*(const bool *)place);
    default:
        return json_text(*(const char *const *)place);
    }
}

void write_fields(json_object *object, const struct schema_field *field, const void *owner)
{
    for (; field->key; field++)
        json_object_object_add(object, field->key,
                               field_value(field->type, (const char *)owner + field->offset));
}

json_object *typed_member(json_object *object, const char *key, json_type type)
{
    json_object *value = json_object_object_get(object, key);
    return json_object_is_type(value, type) ? value : NULL;
}

const char *text_member(json_object *object, const char *key)
{
    return json_object_get_string(typed_member(object, key, json_type_string));
}

bool read_integer(json_object *value, int64_t *integer)
{
    *integer = json_object_get_int64(value);
    return json_object_is_type(value, json_type_int) && *integer >= -FIGURE_MAX && *integer <= FIGURE_MAX;
}

static bool read_real(json_object *value, double *real)
{
    double number = json_object_get_double(value);
    *real = number < REAL_MIN ? 0 : number;
    return value && number >= 0 && number <= REAL_MAX;
}

/* As it would be written, so that texts which differ here still differ then. */
static const char *keep_printable(struct snapshot *snapshot, const char *text)
{
    g_autoptr(json_object) printable = json_text(text);
    return snapshot_keep_text(snapshot, json_object_get_string(printable));
}

static bool read_field(json_object *object, const struct schema_field *field, void *place,
                       struct snapshot *snapshot)
{
    json_object *value = json_object_object_get(object, field->key);
    switch (field->type) {
    case FIELD_INTEGER:
        return read_integer(value, place);
    case FIELD_REAL:
        return read_real(value, place);
    case FIELD_FLAG:
        *(bool *)place = json_object_get_boolean(value);
        return json_object_is_type(value, json_type_boolean);
    default:
        *(const char **)place = keep_printable(snapshot, text_member(object, field->key));
        return *(const char **)place != NULL;
    }
}

bool read_fields(json_object *object, const struct schema_field *field, void *owner,
                 struct snapshot *snapshot)
{
    while (field->key && read_field(object, field, (char *)owner + field->offset, snapshot))
        field++;
    return !field->key;
}

json_object *json_series(const GArray *series)
{
    json_object *numbers = json_object_new_array();
    for (guint i = 0; i < series->len; i++) {
        const struct point *point = series_point(series, i);
        const int64_t fields[] = {point->end_ms, point->low, point->mean, point->high};
        for (size_t field = 0; field < G_N_ELEMENTS(fields); field++)
            json_object_array_add(numbers, json_object_new_int64(recordable(fields[field])));
    }
    return numbers;
}

GArray *read_series(json_object *object, const char *key)
{
    json_object *numbers = typed_member(object, key, json_type_array);
    size_t count = numbers ? json_object_array_length(numbers) : 0;
    if (!count || count % POINT_FIELDS || count / POINT_FIELDS > SERIES_POINTS_MAX)
        return NULL;
    g_autoptr(GArray) series = g_array_new(FALSE, FALSE, sizeof(struct point));
    for (size_t at = 0; at < count; at += POINT_FIELDS) {
        int64_t fields[POINT_FIELDS];
        for (size_t i = 0; i < POINT_FIELDS; i++) {
            if (!read_integer(json_object_array_get_idx(numbers, at + i), &fields[i]))
                return NULL;
        }
        if (fields[0] <= (at ? series_last(series)->end_ms : -1) || fields[0] > END_MS_MAX)
            return NULL;
        g_array_append_vals(series, &(struct point){fields[0], fields[1], fields[2], fields[3]}, 1);
    }
    return g_steal_pointer(&series);
}

void write_line_key(json_object *object, struct line_key key, GHashTable *ids)
{
    json_add_integer(object, "location", GPOINTER_TO_UINT(g_hash_table_lookup(ids, key.frame)));
    json_add_text(object, "kind", kind_keys[key.kind]);
}

bool read_line_key(json_object *object, const GPtrArray *frames, struct line_key *key)
{
    int kind = index_of_name(text_member(object, "kind"), kind_keys, KINDS);
    int64_t location;
    if (kind < 0 || !read_integer(json_object_object_get(object, "location"), &location) || location < 0 ||
        location > frames->len)
        return false;
    *key = (struct line_key){location ? frames->pdata[location - 1] : NULL, kind};
    return true;
}
