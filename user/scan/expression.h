/*
 * Turns a reference path into the Python expression that the user would type, and finds the words that a
 * watchpoint needs. Call these functions from the thread that runs the scan, after the walk has finished.
 */
#pragma once

#include "profile/process_sizes.h"
#include "scan/walk.h"

/*
 * Returns the expression for a root or a type's path, such as "callbacks[*].outputs", which `texts` owns. It
 * reads nothing from the target.
 */
const char *expression_of(struct walk *walk, uint32_t path, GStringChunk *texts);

/*
 * Follows the path through the target again, and sets the `variable` and `containers` of `size`, whose texts
 * go into `texts`. The containers have expressions with subscripts, such as "callbacks[0].outputs", unless
 * the path leads through a long container.
 */
void expression_resolve(struct walk *walk, uint32_t path, struct path_size *size, GStringChunk *texts);
