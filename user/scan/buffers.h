/* Objects that hold text or numbers: str, bytearray, array, StringIO and numpy's arrays. */
#pragma once

#include "scan/traverse.h"

/* As for instance_bytes. */
uint64_t str_bytes(struct scan_context *scan, struct instance str);

void traverse_str(struct visitor *visitor, struct instance str);
void traverse_bytearray(struct visitor *visitor, struct instance bytearray);
void traverse_array(struct visitor *visitor, struct instance array);
void traverse_string_file(struct visitor *visitor, struct instance file);
void traverse_ndarray(struct visitor *visitor, struct instance array);
