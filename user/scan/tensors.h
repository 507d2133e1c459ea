/* torch's tensors and storages. Its layouts change often, so each part is known by its C++ class. */
#pragma once

#include "scan/traverse.h"

/* The end of the label of a tensor that has a grad_fn. */
#define GRAPH_LABEL " with autograd graph"

const char *tensor_label(struct scan_context *scan, struct instance tensor);
void traverse_tensor(struct visitor *visitor, struct instance tensor);
