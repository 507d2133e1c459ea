/*
 * Follows a table of polars to its data. Rust copies the unused bytes of an enum from the stack, so polars'
 * blocks are full of stale pointers, and many of those lead to the columns of other tables. This module
 * follows only the pointers that the words beside them confirm: vectors, trait objects and buffers. It skips
 * the places that are known to be unused, and leaves what it does not recognise to the end of the scan.
 *
 * Call it from the thread that runs the scan.
 */
#pragma once

#include "scan/native/native_walk.h"

/* The `polars_table` of the walk's visitor. */
bool polars_on_table(struct visitor *visitor, struct range fields);
