/*
 * Charges the C++ side of tensors, and their autograd graphs: the nodes, and the tensors that the nodes have
 * saved for the backward pass. These pointers have a known meaning, so they are followed before any others. A
 * node that several tensors lead to goes to the nearest. Call these functions from the thread that runs the
 * scan.
 */
#pragma once

#include "scan/native/native_walk.h"
#include "scan/tensors.h"

/* The `tensor` of the walk's visitor. It charges the tensor's own blocks, and queues its graph. */
void autograd_on_tensor(struct visitor *visitor, const struct tensor *tensor, const char *name,
                        bool is_new_storage);

/*
 * Charges a TensorImpl, a StorageImpl or a node that a pointer of unknown meaning has led to from `path`.
 * Returns false if the object is none of those, or has a layout that is not known.
 */
bool autograd_charge(struct native_walk *native, uint64_t object, const struct native_class *class,
                     uint32_t path);

/* Follows the queued graphs to their ends. It may queue Python objects and pointers of unknown meaning. */
void autograd_drain(struct native_walk *native);
