/* Writes the fields of a schema (profile/schema.h) into the JSON report. Any thread may call these. */
#pragma once

#include "base/json.h"
#include "profile/schema.h"

/*
 * Adds each field of `owner` that has a JSON key to `object`. A "parent.key" goes into the member `parent`,
 * which is created if it is absent. If that member is null, the field is left out.
 */
void json_add_fields(json_object *object, const struct schema_field *schema, const void *owner);

/* Does the same for only those fields that have `flag`. */
void json_add_fields_with(json_object *object, const struct schema_field *schema, const void *owner,
                          enum json_flag flag);

/*
 * Sets the order of an object's keys. It adds the space-separated `keys` with null values, and json-c keeps a
 * key in its place when the value is replaced. A key that is not listed comes after these, so a new field
 * need not be listed.
 */
void json_reserve_keys(json_object *object, const char *keys);
