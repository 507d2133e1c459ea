#include "recording/fields.h"

#include "base/text.h"

#define END_MS_MAX (1LL << 40)
/* Within this range, a product or quotient of a few reals is finite. A smaller real is read as 0. */
#define REAL_MIN 1e-36
#define REAL_MAX 1e36
#define POINT_FIELDS 4

static double recordable_real(double real)
{
    return real > 0 ? CLAMP(real, REAL_MIN, REAL_MAX) : 0;
}

static json_object *field_to_json(enum field_type type, const void *value)
{
    switch (type) {
    case FIELD_INTEGER:
        return json_object_new_int64(recordable(*(const int64_t *)value));
    case FIELD_REAL:
        return json_object_new_double(recordable_real(*(const double *)value));
    case FIELD_FLAG:
        return json_object_new_boolean(*(const bool *)value);
    default:
        return json_text(*(const char *const *)value ? *(const char *const *)value : "");
    }
}

void write_fields(json_object *object, const struct schema_field *schema, const void *owner)
{
    for (const struct schema_field *field = schema; field->key; field++)
        json_object_object_add(object, field->key, field_to_json(field->type, field_address(field, owner)));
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
    return json_object_is_type(value, json_type_int) && *integer >= -RECORDED_INTEGER_MAX &&
           *integer <= RECORDED_INTEGER_MAX;
}

static bool read_real(json_object *value, double *real)
{
    double number = json_object_get_double(value);
    *real = number < REAL_MIN ? 0 : number;
    bool is_number =
        json_object_is_type(value, json_type_double) || json_object_is_type(value, json_type_int);
    return is_number && number >= 0 && number <= REAL_MAX;
}

/*
 * Copies a text into the snapshot, escaped as it would be written. Two texts that differ after reading then
 * still differ when they are written again.
 */
static const char *keep_printable(struct snapshot *snapshot, const char *text)
{
    g_autoptr(json_object) printable = json_text(text);
    return snapshot_keep_text(snapshot, json_object_get_string(printable));
}

static void set_default(const struct schema_field *field, void *member)
{
    switch (field->type) {
    case FIELD_INTEGER:
        *(int64_t *)member = field->default_value;
        break;
    case FIELD_REAL:
        *(double *)member = (double)field->default_value;
        break;
    case FIELD_FLAG:
        *(bool *)member = field->default_value;
        break;
    case FIELD_TEXT:
        *(const char **)member = "";
        break;
    }
}

static bool read_field(json_object *value, enum field_type type, void *member, struct snapshot *snapshot)
{
    switch (type) {
    case FIELD_INTEGER:
        return read_integer(value, member);
    case FIELD_REAL:
        return read_real(value, member);
    case FIELD_FLAG:
        *(bool *)member = json_object_get_boolean(value);
        return json_object_is_type(value, json_type_boolean);
    default:
        if (!json_object_is_type(value, json_type_string))
            return false;
        *(const char **)member = keep_printable(snapshot, json_object_get_string(value));
        return true;
    }
}

bool read_fields(json_object *object, const struct schema_field *schema, void *owner,
                 struct snapshot *snapshot)
{
    if (!json_object_is_type(object, json_type_object))
        return false;
    for (const struct schema_field *field = schema; field->key; field++) {
        json_object *value;
        if (!json_object_object_get_ex(object, field->key, &value))
            set_default(field, field_address(field, owner));
        else if (!read_field(value, field->type, field_address(field, owner), snapshot))
            return false;
    }
    return true;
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
