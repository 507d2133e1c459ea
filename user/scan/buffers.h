/*
 * Traverses the objects that hold text or numbers in a buffer: str, bytearray, array.array, io.StringIO,
 * mmap, ctypes' data and numpy.ndarray. Each function takes an instance of its own shape, and follows the
 * rules of scan/instance.h.
 */
#pragma once

#include "scan/instance.h"

/* Returns instance_bytes() for a str, which includes the characters if the str is compact. */
uint64_t str_bytes(struct scan_context *scan, struct instance str);

/* Each of these passes the memory that the object has allocated apart from itself to the visitor. */
void traverse_str(struct visitor *visitor, struct instance str);
void traverse_bytearray(struct visitor *visitor, struct instance bytearray);
void traverse_array(struct visitor *visitor, struct instance array);
void traverse_string_io(struct visitor *visitor, struct instance file);
void traverse_ctypes(struct visitor *visitor, struct instance data);

/* Passes the resident part of a mapping to the visitor, unless it is a file that the kernel can reclaim. */
void traverse_mmap(struct visitor *visitor, struct instance mapping);

/*
 * Visits the array's base and dtype. If the array owns its data, or has it from a capsule, it also passes the
 * data as a buffer and visits the items of an array of objects.
 */
void traverse_ndarray(struct visitor *visitor, struct instance array);
