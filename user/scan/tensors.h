/*
 * Traverses torch's tensors and storages. torch's C++ layouts change often, so there is no table of offsets.
 * Instead, each pointer is recognized by the run-time type information of the object that it points to. The
 * functions follow the rules of scan/instance.h.
 */
#pragma once

#include "scan/instance.h"

/* The suffix of the label of a tensor that has a grad_fn. */
#define GRAPH_LABEL " with autograd graph"

/*
 * Returns instance_label() for a tensor: the name of its type, then " on a device" if its storage is not on
 * the CPU, and then GRAPH_LABEL if it has a grad_fn.
 */
const char *tensor_label(struct scan_context *scan, struct instance tensor);

/*
 * Passes the CPU storage of a tensor, and that of its gradient, to the visitor as buffers. If the data
 * belongs to a Python object, such as a numpy array, it visits that object instead. An unknown layout is
 * counted as a gap.
 */
void traverse_tensor(struct visitor *visitor, struct instance tensor);
