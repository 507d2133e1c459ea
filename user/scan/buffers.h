/* Objects that hold text or numbers: str, bytearray, array, StringIO and numpy's arrays. */
#pragma once

#include "scan/traverse.h"

/* As for instance_bytes. */
uint64_t str_bytes(struct heap *heap, struct instance str);

void explore_str(struct visitor *visitor, struct instance str);
void explore_bytearray(struct visitor *visitor, struct instance bytearray);
void explore_array(struct visitor *visitor, struct instance array);
void explore_string_file(struct visitor *visitor, struct instance file);
void explore_ndarray(struct visitor *visitor, struct instance array);
