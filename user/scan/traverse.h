/*
 * Reports the referents of one object to a visitor, as its type's tp_traverse would, together with the memory
 * that sys.getsizeof counts for it. Call these functions from the thread that runs the scan. An object that
 * changes while it is read is counted in the scan's gaps.
 */
#pragma once

#include "scan/instance.h"

/*
 * Returns the object's label in a reference path, which the context owns. That is the name of its type, with
 * more detail for a frame, a generator or a tensor.
 */
const char *instance_label(struct scan_context *scan, struct instance instance);

/*
 * Passes the object's own memory to the visitor, and then its buffers and referents. Returns false, and
 * passes nothing, if its size is implausible.
 */
bool traverse_instance(struct visitor *visitor, struct instance instance);

/*
 * Returns the size of the object itself, without its pre-header and the blocks that it points to, or 0 for a
 * static type. The size comes from the target and is not checked.
 */
uint64_t instance_bytes(struct scan_context *scan, struct instance instance);
