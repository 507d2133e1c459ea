/* Finds the Python variable that keeps a resource's descriptors. It only reads its arguments. */
#pragma once

#include "leaks/search.h"
#include "profile/kernel/resource.h"

/*
 * Returns the expression of the accumulation point that has most of the descriptors, or else of the innermost
 * container or variable that does. Returns NULL if there is neither. `all_sizes` holds struct process_sizes,
 * and `candidates` comes from the same scans. The caller frees the result.
 */
char *holder_of_descriptors(const struct resource *resource, const GPtrArray *all_sizes,
                            const GArray *candidates);
