/*
 * What the scan knows about how particular libraries use their attributes, so that memory gets the name by
 * which the user knows it. Call these functions from the thread that runs the scan.
 */
#pragma once

#include "python/dicts.h"
#include "scan/instance.h"

/*
 * Returns the enum reference_flag for the attribute or variable `name` in a namespace. The result includes
 * REFERENCE_IS_INNER if the name should be left out of the path.
 */
unsigned flags_of_attribute(struct scan_context *scan, const struct entries *namespace, const char *name);

/* Returns whether the type is a table of pandas, polars or Arrow, whose attributes mean nothing to the user.
 */
bool is_table_type(const char *type_name);

/*
 * Returns how many items a container can have at most, or 0 if no bound is known. `owner` is the object that
 * has the container as its attribute `name`. Both may be missing: 0 and NULL.
 */
uint64_t bound_of_container(struct scan_context *scan, uint64_t container, uint64_t owner, const char *name);
